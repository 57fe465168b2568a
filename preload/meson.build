shim = shared_library(
  'perf_shim',
  'exports.cpp',
  dependencies: core,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: preload_link_args + ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  install: true,
)

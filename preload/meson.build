preload_sources = files('exports.cpp', 'lookup_stubs.S')
exports_map = meson.current_source_dir() / 'exports.map'

shim = shared_library(
  'perf_shim',
  preload_sources,
  dependencies: core,
  cpp_args: core_arguments,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: preload_link_args + ['-Wl,--version-script=' + exports_map],
  link_depends: 'exports.map',
  install: true,
)

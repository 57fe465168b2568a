nic_library = static_library(
  'nic_model',
  files(
    'completions.cpp',
    'doorbells.cpp',
    'driver.cpp',
    'driver_devx.cpp',
    'driver_qp.cpp',
    'engine.cpp',
    'engine_doorbells.cpp',
    'fabric.cpp',
    'firmware.cpp',
    'port.cpp',
    'server.cpp',
    'simulator.cpp',
    'sysfs.cpp',
    'timed_engine.cpp',
    'timed_fabric.cpp',
    'timed_link.cpp',
    'transport.cpp',
    'wqe.cpp',
  ),
  dependencies: core,
)
nic_model = declare_dependency(link_with: nic_library, include_directories: source_includes, dependencies: core)

nic_preload = shared_library(
  'perf_shim_nic',
  files('preload.cpp', 'virtual_clock.cpp'),
  dependencies: core,
  gnu_symbol_visibility: 'inlineshidden',
  link_args: preload_link_args + ['-Wl,--version-script=' + meson.current_source_dir() / 'preload.map'],
  link_depends: 'preload.map',
  install: true,
  install_dir: get_option('libdir') / 'perf-shim',
)

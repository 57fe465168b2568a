tenant = executable(
  'perf-shim-tenant',
  files('baselines.cpp', 'endpoint.cpp', 'main.cpp', 'recorder.cpp', 'transport.cpp'),
  dependencies: [rig, core, json],
  install: true,
  install_dir: get_option('libdir') / 'perf-shim',
)

tenant = executable(
  'perf-shim-tenant',
  files(
    'baselines.cpp',
    'endpoint.cpp',
    'far_end.cpp',
    'main.cpp',
    'nccl_transport.cpp',
    'peer.cpp',
    'recorder.cpp',
    'transport.cpp',
    'ucx_transport.cpp',
  ),
  link_with: nccl_model,
  dependencies: [rig, core, json],
  install: true,
  install_dir: get_option('libdir') / 'perf-shim',
)

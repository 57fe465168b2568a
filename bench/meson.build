executable('large-write', 'memory/large_write.cpp', dependencies: rig)
executable('idle-qp', 'memory/idle_qp.cpp', dependencies: rig)
executable(
  'cpu-costs',
  ['cpu/calls.cpp', 'cpu/control_wqes.cpp', 'cpu/main.cpp', 'cpu/situations.cpp', ioctl_hook],
  dependencies: [rig, core],
)
executable('connections', 'memory/connections.cpp', dependencies: rig)
executable('connect-once', 'startup/connect_once.cpp', dependencies: rig)
executable(
  'flow-cases',
  ['flows/busy_qps.cpp', 'flows/main.cpp', 'flows/routes.cpp',  'flows/slow_peer.cpp', 'flows/stuck_peers.cpp'],
  dependencies: rig,
)

modelled_parts = [ab_front, spdlog, dependency('CLI11', include_type: 'system')]
modelled_figures_parts = declare_dependency(
  sources: files(
    'model/bench.cpp',
    'model/calibration.cpp',
    'model/fabric.cpp',
    'model/main.cpp',
    'model/protection.cpp',
    'model/scenarios.cpp',
    'model/shares.cpp',
    'model/table.cpp',
  ),
  compile_args: '-DPERF_SHIM_SCENARIOS="@0@"'.format(meson.current_source_dir() / 'model/scenarios'),
  dependencies: modelled_parts,
)
modelled_harm_parts = declare_dependency(
  sources: files('model/harm/draw.cpp', 'model/harm/fair_share.cpp', 'model/harm/main.cpp', 'model/harm/trial.cpp'),
  dependencies: modelled_parts,
)

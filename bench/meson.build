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
  ['flows/busy_qps.cpp', 'flows/main.cpp', 'flows/slow_peer.cpp', 'flows/stuck_peers.cpp'],
  dependencies: rig,
)

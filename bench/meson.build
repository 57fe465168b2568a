subdir('nic')

rig_sources = files('rig/extended.cpp', 'rig/rig.cpp')
rig = declare_dependency(
  link_with: static_library('rig', rig_sources, dependencies: verbs),
  include_directories: '.',
  dependencies: [verbs, threads],
)

executable('large-write', 'memory/large_write.cpp', dependencies: rig)
executable('idle-qp', 'memory/idle_qp.cpp', dependencies: rig)
executable('cpu-costs', ['cpu/main.cpp', ioctl_hook], dependencies: [rig, core])

subdir('ab')

subdir('nic')

rig = declare_dependency(
  link_with: static_library('rig', 'rig/extended.cpp', 'rig/rig.cpp', dependencies: verbs),
  include_directories: '.',
  dependencies: [verbs, threads],
)

executable('large-write', 'memory/main.cpp', dependencies: rig)
executable('cpu-costs', 'cpu/main.cpp', dependencies: [rig, core])

subdir('ab')

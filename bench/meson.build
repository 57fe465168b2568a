subdir('nic')

rig = declare_dependency(
  link_with: static_library('rig', 'rig/rig.cpp', dependencies: verbs),
  include_directories: '.',
  dependencies: [verbs, threads],
)

executable('large-write', 'memory/main.cpp', dependencies: rig)

subdir('ab')

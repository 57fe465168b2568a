rig_sources = files('extended.cpp', 'rig.cpp')
rig = declare_dependency(
  link_with: static_library('rig', rig_sources, dependencies: verbs, include_directories: core_includes),
  include_directories: source_includes,
  dependencies: [verbs, threads],
)

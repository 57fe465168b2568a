core_sources += files(
  'coordinator.cpp',
  'journal.cpp',
  'runtime.cpp',
  'supervisor.cpp',
  'tally.cpp',
)

subdir('ab')
subdir('live')

cli_parts = declare_dependency(
  sources: files('ab/command.cpp', 'emulate.cpp', 'main.cpp', 'run.cpp'),
  dependencies: [ab_front, live_front, dependency('CLI11', include_type: 'system')],
)

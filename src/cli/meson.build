cli_parts = declare_dependency(
  sources: files('emulate.cpp', 'main.cpp', 'run.cpp'),
  dependencies: [ab_runner, dependency('CLI11', include_type: 'system')],
)

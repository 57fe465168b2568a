cli_tests = executable(
  'cli-tests',
  files('comparison_test.cpp', 'nccl_test.cpp', 'scenario_file_test.cpp'),
  dependencies: [ab_front, catch2],
)
test('cli', cli_tests, suite: 'unit')
foreach name : ['ab', 'config', 'doctor', 'install', 'log', 'model-flags', 'nccl', 'opcodes', 'profiles']
  test('cli-' + name, find_program(meson.current_source_dir() / name), args: build, depends: programs + manuals, suite: 'emulated', timeout: 300)
endforeach

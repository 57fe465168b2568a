cli_tests = executable(
  'cli-tests',
  files('comparison_test.cpp', 'scenario_file_test.cpp'),
  dependencies: [ab_front, catch2],
)
test('cli', cli_tests, suite: 'unit')
test('ab', find_program('ab'), args: build, depends: programs + tenant, suite: 'emulated', timeout: 300)

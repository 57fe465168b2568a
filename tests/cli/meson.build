cli_tests = executable(
  'cli-tests',
  files('comparison_test.cpp', 'scenario_file_test.cpp'),
  dependencies: [ab_front, catch2],
)
test('cli', cli_tests, suite: 'unit')
foreach name : ['ab', 'config', 'doctor', 'log'] + (is_variable('doc_directory') ? ['install'] : [])
  test('cli-' + name, find_program(meson.current_source_dir() / name), args: build, depends: programs + get_variable('manuals', []), suite: 'emulated', timeout: 300)
endforeach

released_tests = executable(
  'released-tests',
  'board_test.cpp',
  cpp_args: '-DRELEASED_DIRECTORY="@0@"'.format(meson.current_source_dir()),
  dependencies: [core, catch2],
)
if host_machine.endian() == 'little'
  test('released-board', released_tests, suite: 'unit')
  test('released-files', find_program(meson.current_source_dir() / 'files'), args: build, depends: programs, suite: 'emulated', timeout: 300)
endif
test(
  'released-upgrade',
  cli,
  args: ['emulate', '--', meson.current_source_dir() / 'upgrade', build],
  depends: [programs, sender],
  suite: 'emulated',
  timeout: 400,
)

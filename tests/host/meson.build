sender = executable('sender', 'sender.cpp', dependencies: rig)
host_tests = executable('host-tests', 'host_test.cpp', include_directories: '..', dependencies: [core, catch2])

test('host', host_tests, suite: 'unit')
test(
  'live-commands',
  cli,
  args: ['emulate', '--', meson.current_source_dir() / 'commands', build],
  depends: [programs, sender],
  suite: 'emulated',
  timeout: 300,
)
test(
  'rxe-shared-board',
  find_program('../../scripts/rxe-vm'),
  args: ['--rate', '20mbit', '--timeout', '400', '--', meson.current_source_dir() / 'shared-board', build],
  depends: [programs, sender],
  suite: 'softroce',
  is_parallel: false,
  timeout: 600,
)

sender = executable('sender', 'sender.cpp', dependencies: rig)
host_tests = executable(
  'host-tests',
  files('crowd_test.cpp', 'faults_test.cpp', 'location_test.cpp', 'orders_test.cpp', 'totals_test.cpp'),
  include_directories: '..',
  dependencies: [core, catch2],
)

test('host', host_tests, suite: 'unit')
foreach name, arguments : {'commands': [build], 'differential': [build, '20'], 'harm': [build], 'own-receiver': [build]}
  test(
    'live-' + name,
    cli,
    args: ['emulate', '--', meson.current_source_dir() / name] + arguments,
    depends: [programs, sender],
    suite: 'emulated',
    timeout: 300,
  )
endforeach
test(
  'rxe-shared-board',
  find_program('../../scripts/rxe-vm'),
  args: ['--rate', '20mbit', '--timeout', '400', '--', meson.current_source_dir() / 'shared-board', build],
  depends: [programs, sender],
  suite: 'softroce',
  is_parallel: false,
  timeout: 600,
)

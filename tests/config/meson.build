config_tests = executable('config-tests', files('files_test.cpp', 'policy_test.cpp', 'profile_test.cpp'), dependencies: [core, catch2])
test('config', config_tests, suite: 'unit')

fuzz_replay = static_library('fuzz_replay', 'fuzz/replay.cpp')
foreach target : ['record', 'settings']
  test(
    'corpus-' + target,
    executable('replay-' + target, 'fuzz' / target + '.cpp', link_whole: fuzz_replay, dependencies: core),
    args: meson.current_source_dir() / 'fuzz/corpus' / target,
    suite: 'unit',
  )
endforeach

test(
  'rxe-policy',
  find_program('../../scripts/rxe-vm'),
  args: ['--timeout', '300', '--', meson.current_source_dir() / 'softroce-policy', build],
  depends: programs,
  suite: 'softroce',
  is_parallel: false,
  timeout: 600,
)

# Catch2 3 has a package for its main(); Debian 12's Catch2 2 has only the library.
catch2 = dependency('catch2-with-main', include_type: 'system', required: false)
if not catch2.found()
  catch2 = meson.get_compiler('cpp').find_library('Catch2WithMain')
endif

verbs_tests = executable(
  'verbs-tests',
  files(
    'verbs/channel_test.cpp',
    'verbs/extended_test.cpp',
    'verbs/lifecycle_test.cpp',
    'verbs/one_at_a_time_test.cpp',
    'verbs/other_objects_test.cpp',
    'verbs/send_queue_test.cpp',
  ),
  dependencies: [rig, mlx5, catch2],
  export_dynamic: true,
)
last_thread = executable('last-thread', 'verbs/last_thread.cpp', dependencies: rig)
nic_tests = executable(
  'nic-tests',
  files(
    'emulator/backlog_test.cpp',
    'emulator/hand_over_test.cpp',
    'emulator/headroom_test.cpp',
    'emulator/pace_test.cpp',
    'emulator/port_test.cpp',
    'emulator/scale_test.cpp',
    'emulator/strictness_test.cpp',
  ),
  ioctl_hook,
  dependencies: [rig, core, mlx5, catch2],
)
differential_sources = files('differential/main.cpp', 'differential/stream.cpp', 'differential/trial.cpp')
differential = executable('differential-trials', differential_sources, dependencies: [rig, core])

# The same with the shim linked in, since a sanitizer's runtime wants to come before any preload.
sanitized = []
foreach name, sanitizers : {'address': 'address,undefined', 'thread': 'thread'}
  flags = ['-fsanitize=' + sanitizers, '-fno-sanitize-recover=all']
  sanitized += executable(
    'differential-' + name,
    [differential_sources, rig_sources, core_sources, '../preload/exports.cpp'],
    include_directories: [core_includes, source_includes],
    objects: log_objects,
    dependencies: [verbs, verbs_headers, threads, dl],
    cpp_args: flags + ['-O0', '-g1', '-DPERF_SHIM_CHECKED'],
    link_args: flags,
    export_dynamic: true,
  )
endforeach

unit_tests = executable(
  'unit-tests',
  files(
    'unit/activation_test.cpp',
    'unit/admission_test.cpp',
    'unit/baseline_test.cpp',
    'unit/biased_lock_test.cpp',
    'unit/board_test.cpp',
    'unit/peer_window_test.cpp',
    'unit/capacity_test.cpp',
    'unit/classifier_test.cpp',
    'unit/guarantee_test.cpp',
    'unit/horizon_test.cpp',
    'unit/laps_test.cpp',
    'unit/ledger_test.cpp',
    'unit/log_test.cpp',
    'unit/policy_test.cpp',
    'unit/scheduler_test.cpp',
    'unit/settings_test.cpp',
    'unit/slots_test.cpp',
    'unit/split_rule_test.cpp',
    'unit/splitter_test.cpp',
    'unit/stopwatch_test.cpp',
    'unit/window_test.cpp',
  ),
  dependencies: [core, json, catch2],
)
test('unit', unit_tests, suite: 'unit')

build = meson.project_build_root()
scripts = meson.current_source_dir() / 'scripts'
programs = [cli, shim, nic_preload, nic_tests, verbs_tests, last_thread, differential, tenant] + sanitized

foreach name : ['command-line', 'model', 'perftest', 'variants']
  test(name, find_program(scripts / name), args: build, depends: programs, suite: 'emulated', timeout: 300)
endforeach

test('ports', find_program('emulator/ports'), args: build, depends: programs, suite: 'emulated', timeout: 300)

foreach name, command : {
  'nic': [nic_tests],
  'sanitizers': [scripts / 'sanitizers', build],
  'churn': [cli.full_path(), 'run', '--mode', 'always', '--dir', build / 'board', '--', verbs_tests, '[churn]'],
  'classes': [scripts / 'classes', build],
  'unmanaged': [scripts / 'unmanaged', build],
  'settings': [scripts / 'settings', build],
  'verbs': [scripts / 'verbs', build, '~[softroce]', 'software', 'mlx5'],
}
  test(name, cli, args: ['emulate', '--'] + command, depends: programs, suite: 'emulated', timeout: 300)
endforeach

foreach backend, port : {'software': [], 'mlx5': ['--link-layer', 'roce', '--feature', 'movable-paths']}
  test(
    'differential-' + backend,
    cli,
    args: ['emulate', '--feature', 'slow-link'] + port + ['--', scripts / 'differential', build, backend, '200'],
    depends: programs,
    suite: 'emulated',
    timeout: 300,
  )
endforeach

foreach name, command : {
  'rxe-verbs': [scripts / 'verbs', build, '~[emulated]', 'software'],
  'rxe-differential': [scripts / 'differential', build, 'software', '25'],
  'rxe-priority': [scripts / 'softroce-priority', build],
    'rxe-paths': [scripts / 'softroce-paths', build],
  'rxe-ab': [scripts / 'softroce-ab', build],
  'rxe-clients': [scripts / 'softroce-clients', build],
}
  test(
    name,
    find_program('../scripts/rxe-vm'),
    args: (name == 'rxe-paths' ? ['--paths', '4'] : []) + ['--timeout', '540', '--'] + command,
    depends: programs,
    suite: 'softroce',
    is_parallel: false,
    timeout: 600,
  )
endforeach

foreach folder : ['clients', 'config', 'host', 'integration', 'loader', 'portable', 'process', 'released', 'tool', 'ucx']
  subdir(folder)
endforeach

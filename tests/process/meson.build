process_tests = executable(
  'process-tests',
  files(
    'cancellation_test.cpp',
    'descriptors_test.cpp',
    'environment_test.cpp',
    'fork_test.cpp',
    'largest_queues_test.cpp',
    'many_qps_test.cpp',
    'progress_test.cpp',
    'slow_consumer_test.cpp',
    'stack_test.cpp',
    'stalled_board_test.cpp',
    'stuck_peers_test.cpp',
  ),
  include_directories: '..',
  dependencies: [rig, dl, catch2],
  # Lazy binding takes kilobytes of stack, which would hide what the shim takes.
  link_args: '-Wl,-z,now',
  export_dynamic: true,
)
sanitized_job = executable(
  'sanitized-job',
  'sanitized_job.cpp',
  dependencies: rig,
  cpp_args: ['-fsanitize=address', '-O0'],
  link_args: '-fsanitize=address',
)

foreach hazard : [
  'asan',
  'atfork-child',
  'atfork-parent',
  'atfork-prepare',
  'board-and-events',
  'board-and-first-qp',
  'board-and-fork',
  'board-and-qps',
  'cancellation',
  'channel-descriptors',
  'closefrom',
  'dead-peers',
  'deep-queue',
  'deepest-queue',
  'descriptor-limit',
  'empty-polls',
  'environment',
  'fork-init',
  'forked-job',
  'largest-cq',
  'many-qps',
  'real-time',
  'slow-consumer',
  'stack',
  'unready-peers',
]
  test(
    'process-' + hazard,
    find_program('hazards'),
    args: [build, hazard],
    depends: [cli, shim, nic_preload, process_tests, sanitized_job],
    suite: 'emulated',
    # One takes a core away from all other tests, and the other needs both.
    is_parallel: hazard not in ['real-time', 'slow-consumer'],
    timeout: 300,
  )
endforeach

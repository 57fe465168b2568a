# Header-only: through the shared library, our settings would change the host program's logs.
spdlog = declare_dependency(
  dependencies: [
    dependency('spdlog', include_type: 'system').partial_dependency(includes: true),
    dependency('fmt', include_type: 'system').partial_dependency(includes: true),
  ],
  compile_args: ['-DSPDLOG_FMT_EXTERNAL', '-DFMT_HEADER_ONLY'],
)

# rdma-core is found at run time.
verbs_headers = [
  verbs.partial_dependency(compile_args: true, includes: true),
  mlx5.partial_dependency(compile_args: true, includes: true),
]

core_includes = include_directories('../include')
core_library = static_library(
  'perf_shim_core',
  files(
    'backend/backend.cpp',
    'backend/mlx5/backend.cpp',
    'backend/mlx5/create_flags.cpp',
    'backend/mlx5/gate.cpp',
    'backend/mlx5/raw_queue.cpp',
    'backend/mlx5/self_test.cpp',
    'backend/selector.cpp',
    'base/clock.cpp',
    'base/lock.cpp',
    'base/posix.cpp',
    'config/settings.cpp',
    'config/values.cpp',
    'host/board.cpp',
    'host/record.cpp',
    'log/decision_log.cpp',
    'log/warning.cpp',
    'provider/library.cpp',
    'queue/channel.cpp',
    'queue/completion_queue.cpp',
    'queue/event_route.cpp',
    'queue/lane.cpp',
    'queue/ledger.cpp',
    'queue/port.cpp',
    'queue/request.cpp',
    'queue/send_queue/issue.cpp',
    'queue/send_queue/post.cpp',
    'queue/send_queue/state.cpp',
    'runtime/coordinator.cpp',
    'runtime/journal.cpp',
    'runtime/runtime.cpp',
    'runtime/supervisor.cpp',
    'runtime/tally.cpp',
    'schedule/classifier.cpp',
    'schedule/policy.cpp',
    'schedule/window.cpp',
    'verbs/data_path.cpp',
    'verbs/device/completions.cpp',
    'verbs/device/device.cpp',
    'verbs/device/queue_pairs.cpp',
    'verbs/entry_points.cpp',
  ),
  include_directories: core_includes,
  dependencies: [verbs_headers, spdlog, json, threads, dl],
  cpp_args: ['-ffunction-sections', '-fno-semantic-interposition', '-ftls-model=initial-exec'],
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

core = declare_dependency(
  link_with: core_library,
  include_directories: core_includes,
  dependencies: [verbs_headers, threads, dl],
)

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
source_includes = include_directories('.')  # for the headers of tool/ and emulator/
core_arguments = ['-ffunction-sections', '-fno-semantic-interposition', '-ftls-model=initial-exec']

# A unit of its own: its libraries would use up the compiler's allowance for inlining.
log_sources = files('log/decision_log.cpp', 'log/path.cpp', 'log/warning.cpp')
log_objects = static_library(
  'perf_shim_log',
  log_sources,
  include_directories: core_includes,
  dependencies: [spdlog, json],
  cpp_args: core_arguments,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
).extract_all_objects(recursive: false)

core_sources = []
foreach folder, names : {
  'backend': ['backend.cpp', 'provider.cpp', 'selector.cpp', 'source_ports.cpp'],
  'backend/mlx5': ['backend.cpp', 'create_flags.cpp', 'gate.cpp', 'raw_queue.cpp', 'self_test.cpp'],
  'base': ['backstop.cpp', 'biased_lock.cpp', 'clock.cpp', 'posix.cpp'],
  'config': ['configuration.cpp', 'file.cpp', 'ini.cpp', 'options.cpp', 'profiles.cpp', 'values.cpp'],
  'host': ['board.cpp', 'listing.cpp', 'location.cpp', 'neighbourhood.cpp', 'orders.cpp', 'record.cpp', 'totals.cpp'],
  'interpose': ['client.cpp', 'devx_command.cpp'],
  'interpose/device': ['completions.cpp', 'device.cpp', 'devx.cpp', 'qp_creation.cpp', 'qp_states.cpp'],
  'interpose/hooks': ['builders.cpp', 'poll.cpp', 'post.cpp'],
  'interpose/loader': ['bypass.cpp', 'elf.cpp', 'lookup.cpp', 'rdma_core.cpp'],
  'queue': [
    'admission.cpp', 'backlog.cpp', 'builder.cpp', 'channel.cpp', 'completion_queue.cpp', 'event_route.cpp',
    'ledger.cpp', 'meter.cpp', 'port.cpp', 'port_pulled.cpp', 'request.cpp', 'send_queue.cpp', 'split_rule.cpp',
  ],
  'runtime': ['account.cpp', 'coordinator.cpp', 'delay_watch.cpp', 'journal.cpp', 'runtime.cpp', 'supervisor.cpp', 'tally.cpp'],
  'schedule': [
    'baseline.cpp', 'classifier.cpp', 'gauge.cpp', 'guarantee.cpp', 'horizon.cpp', 'paths.cpp', 'peer_window.cpp', 'policy.cpp',
    'roll_call.cpp', 'scheduler.cpp', 'scheduler_report.cpp', 'window.cpp', 'window_sizes.cpp',
  ],
  'ucx': ['endpoint.cpp', 'hooks.cpp', 'interface.cpp', 'recognition.cpp'],
}
  foreach name : names
    core_sources += files(folder / name)
  endforeach
endforeach

core_library = static_library(
  'perf_shim_core',
  core_sources,
  objects: log_objects,
  include_directories: core_includes,
  dependencies: [verbs_headers, threads, dl],
  cpp_args: core_arguments,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
)

core = declare_dependency(
  link_with: core_library,
  include_directories: core_includes,
  dependencies: [verbs_headers, threads, dl],
)

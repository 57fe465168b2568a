core_sources += files(
  'builder.cpp',
  'channel.cpp',
  'completion_queue.cpp',
  'event_route.cpp',
  'lane.cpp',
  'ledger.cpp',
  'port.cpp',
  'request.cpp',
  'send_queue/issue.cpp',
  'send_queue/post.cpp',
  'send_queue/state.cpp',
  'split_rule.cpp',
)

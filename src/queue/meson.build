core_sources += files(
  'admission.cpp',
  'backlog.cpp',
  'builder.cpp',
  'channel.cpp',
  'completion_queue.cpp',
  'event_route.cpp',
  'ledger.cpp',
  'meter.cpp',
  'port.cpp',
  'request.cpp',
  'send_queue.cpp',
  'split_rule.cpp',
)

live_library = static_library(
  'live_front',
  files(
    'metrics.cpp',
    'port_watch.cpp',
    'ports.cpp',
    'replace_file.cpp',
    'set.cpp',
    'strangers.cpp',
    'survey.cpp',
    'top.cpp',
  ),
  dependencies: [ab_front, spdlog],
)
live_front = declare_dependency(sources: files('commands.cpp'), link_with: live_library)

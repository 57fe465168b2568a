live_front = declare_dependency(
  sources: files('commands.cpp'),
  link_with: static_library(
    'live_front',
    files('metrics.cpp', 'replace_file.cpp', 'set.cpp', 'survey.cpp', 'top.cpp'),
    dependencies: [ab_front, spdlog],
  ),
)

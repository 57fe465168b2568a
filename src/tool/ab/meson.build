ab_front_library = static_library(
  'ab_front',
  files(
    'built_in.cpp',
    'chart.cpp',
    'comparison.cpp',
    'model_flags.cpp',
    'nccl_check.cpp',
    'own_commands.cpp',
    'own_commands_report.cpp',
    'page.cpp',
    'page_charts.cpp',
    'report.cpp',
    'report_json.cpp',
    'scenario_file.cpp',
    'table.cpp',
    'format.cpp',
  ),
  # spdlog brings the headers of fmt.
  dependencies: [ab_runner, spdlog],
)

ab_front = declare_dependency(link_with: [ab_front_library, nccl_model], dependencies: ab_runner)

# For programs that use the mlx5 back end without the preloaded library.
ioctl_hook = files('ioctl_hook.cpp')

foreach folder : ['rig', 'nccl', 'runner', 'workload', 'ab', 'live']
  subdir(folder)
endforeach

operator_front = static_library(
  'operator_front',
  files(
    'doctor/costs.cpp',
    'doctor/devices.cpp',
    'doctor/host.cpp',
    'doctor/nccl.cpp',
    'doctor/report.cpp',
    'log/event.cpp',
    'log/merger.cpp',
    'log/sentence.cpp',
    'log/show.cpp',
    'log/spells.cpp',
    'log/summary.cpp',
    'log/trace.cpp',
    'settings/report.cpp',
  ),
  # spdlog brings the headers of fmt.
  dependencies: [ab_front, spdlog],
  link_with: live_library,
)

cli_parts = declare_dependency(
  sources: [files('ab/command.cpp', 'commands.cpp', 'emulate.cpp', 'main.cpp'), ioctl_hook],
  link_with: operator_front,
  dependencies: [ab_front, live_front, dependency('CLI11', include_type: 'system')],
)

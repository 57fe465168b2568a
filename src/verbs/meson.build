core_sources += files(
  'data_path.cpp',
  'device/completions.cpp',
  'device/device.cpp',
  'device/queue_pairs.cpp',
  'entry_points.cpp',
)

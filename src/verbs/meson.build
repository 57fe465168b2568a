core_sources += files(
  'data_path/builders.cpp',
  'data_path/context.cpp',
  'data_path/cursor.cpp',
  'data_path/setters.cpp',
  'device/completions.cpp',
  'device/device.cpp',
  'device/qp_creation.cpp',
  'device/qp_states.cpp',
  'entry_points.cpp',
)

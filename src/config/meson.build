core_sources += files(
  'configuration.cpp',
  'file.cpp',
  'ini.cpp',
  'options.cpp',
  'problems.cpp',
  'profiles.cpp',
  'values.cpp',
)

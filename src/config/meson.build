config_sources = files('configuration.cpp', 'file.cpp', 'ini.cpp', 'options.cpp', 'problems.cpp', 'values.cpp')
core_sources += config_sources

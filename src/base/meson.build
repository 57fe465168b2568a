core_sources += files('clock.cpp', 'lock.cpp', 'posix.cpp')

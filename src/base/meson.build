core_sources += files('backstop.cpp', 'biased_lock.cpp', 'clock.cpp', 'lock.cpp', 'posix.cpp')

core_sources += files('backstop.cpp', 'biased_lock.cpp', 'clock.cpp', 'posix.cpp')

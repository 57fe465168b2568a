core_sources += files('classifier.cpp', 'cruise.cpp', 'horizon.cpp', 'policy.cpp', 'scheduler.cpp', 'window.cpp')

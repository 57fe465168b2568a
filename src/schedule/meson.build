core_sources += files('classifier.cpp', 'baseline.cpp', 'capacity.cpp', 'horizon.cpp', 'policy.cpp', 'scheduler.cpp', 'window.cpp')

core_sources += files('classifier.cpp', 'baseline.cpp', 'guarantee.cpp', 'horizon.cpp', 'policy.cpp', 'scheduler.cpp', 'window.cpp')

core_sources += files('classifier.cpp', 'policy.cpp', 'window.cpp')

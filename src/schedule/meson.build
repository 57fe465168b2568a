core_sources += files('classifier.cpp', 'cruise.cpp', 'policy.cpp', 'window.cpp')

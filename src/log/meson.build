core_sources += files('decision_log.cpp', 'warning.cpp')

core_sources += files('board.cpp', 'record.cpp')

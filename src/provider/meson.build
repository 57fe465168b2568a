core_sources += files('library.cpp')

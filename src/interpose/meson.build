core_sources += files('client.cpp')

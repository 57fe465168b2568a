core_sources += files('board.cpp', 'listing.cpp', 'orders.cpp', 'physical_port.cpp', 'record.cpp')

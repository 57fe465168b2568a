core_sources += files('board.cpp', 'listing.cpp', 'neighbourhood.cpp', 'orders.cpp', 'physical_port.cpp', 'record.cpp')

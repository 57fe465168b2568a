core_sources += files('bypass.cpp', 'chain.cpp', 'elf.cpp', 'import.cpp', 'lookup.cpp', 'rdma_core.cpp')

nccl_model = static_library('nccl_model', files('obstacles.cpp', 'variables.cpp'), dependencies: core)

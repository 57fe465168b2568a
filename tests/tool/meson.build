cli_tests = executable(
  'cli-tests',
  files('comparison_test.cpp', 'nccl_test.cpp', 'scenario_file_test.cpp'),
  dependencies: [ab_front, catch2],
)
test('cli', cli_tests, suite: 'unit')
foreach name : ['ab', 'config', 'doctor', 'fabric', 'install', 'log', 'model-flags', 'nccl', 'opcodes', 'profiles']
  test('cli-' + name, find_program(meson.current_source_dir() / name), args: build, depends: programs + manuals, suite: 'emulated', timeout: 300)
endforeach

modelled_programs = [cli, shim, nic_preload, tenant, modelled_figures, modelled_harm]
test('benchmarks', find_program('benchmarks'), args: build, depends: modelled_programs, suite: 'emulated', timeout: 300)

# Results on the virtual clock do not depend on the machine's load. scripts/figures runs all, on more seeds.
foreach name, command : {
  'calibration': [modelled_figures, 'calibration'],
  'hosts': [modelled_figures, 'latency cpu-factor doorbell wake-up wait-cost'],
  'protection': [modelled_figures, 'links yield newcomer shared-doorbell'],
  'shares': [modelled_figures, 'rate hog weights distant alone reader unshimmed'],
  'scenarios': [modelled_figures, 'scenarios'],
  'rare-seeds': [modelled_figures, 'shallow-poller sleeper-and-poller --first-seed 3 --seeds 7'],
  'fabric': [modelled_figures, 'incast latecomers far-crowd bursts-together remote-weights free-path two-peers foreign'],
  'harm': [modelled_harm, '1 10'],
}
  test('modelled-' + name, command[0], args: command[1].split(), depends: modelled_programs, suite: 'modelled', timeout: 600)
endforeach

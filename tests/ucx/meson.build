ucp = dependency('ucx', include_type: 'system')
ucx_trials = shared_library('ucx-trials', 'trials.cpp', include_directories: core_includes, dependencies: ucp)
ucx_programs = [
  ucx_trials,
  shared_library('ucx-other-table', 'other_table.cpp'),
  executable('ucx-linked', 'linked.cpp', link_with: ucx_trials),
  executable('ucx-loading', 'loading.cpp', dependencies: dl),
  executable('devx-job', 'devx_job.cpp', dependencies: [rig, mlx5, dl]),
]

ucx_tests = meson.current_source_dir()
on_nic = [cli.full_path(), 'emulate', '--']
ucx_commands = {'ucx-mpi': on_nic + [ucx_tests / 'mpi', build, 'debian']}
foreach version : ['debian', 'conda']
  ucx_commands += {
    'ucx-differential-' + version: on_slow_link + [ucx_tests / 'differential', build, version],
    'ucx-clients-' + version: on_nic + [ucx_tests / 'clients', build, version],
    'ucx-marking-' + version: [ucx_tests / 'marking', build, version],
  }
endforeach
foreach name, command : ucx_commands
  test(
    name,
    find_program('env'),
    args: command,
    depends: [cli, shim, nic_preload, ucx_programs, client_programs],
    suite: 'emulated',
    timeout: 600,
  )
endforeach

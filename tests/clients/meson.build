client_endpoint = declare_dependency(
  link_with: static_library(
    'endpoint',
    files('endpoint.cpp', 'length_reader.cpp'),
    dependencies: verbs_headers,
  ),
  dependencies: [verbs_headers, threads, dl],
)
client_extension = shared_library('extension', 'linked.cpp', dependencies: verbs)
client_links = declare_dependency(link_with: client_extension, dependencies: verbs)
gloo = meson.get_compiler('cpp').find_library('gloo')
open_mpi = dependency('ompi-c', include_type: 'system')

client_programs = [
  client_extension,
  executable('mooncake-pattern', 'mooncake.cpp', dependencies: client_endpoint),
  executable('3fs-pattern', '3fs.cpp', dependencies: [client_endpoint, client_links]),
  executable('nccl-rank', 'nccl.cpp', dependencies: client_endpoint),
  executable('gloo-rank', 'gloo.cpp', dependencies: [client_endpoint, gloo]),
  executable('mpi-rank', 'mpi.cpp', cpp_args: '-DOMPI_SKIP_MPICXX', dependencies: [client_endpoint, open_mpi]),
]

client_tests = meson.current_source_dir()
with_nccl = meson.project_source_root() / 'scripts/with-nccl'
on_port = {}
foreach link_layer : ['infiniband', 'roce']
  on_port += {link_layer: [cli.full_path(), 'emulate', '--link-layer', link_layer, '--']}
endforeach
in_guest = [meson.project_source_root() / 'scripts/rxe-vm', '--timeout', '540', '--']

on_slow_link = [cli.full_path(), 'emulate', '--feature', 'slow-link', '--']
emulated_clients = {
  'gloo-short-jobs': on_port['infiniband'] + [client_tests / 'gloo-short-jobs', build, '40'],
  'nccl-disguised': [with_nccl] + on_port['roce'] + [client_tests / 'nccl-disguised', build, 'software'],
}
foreach backend : ['software', 'mlx5']
  emulated_clients += {'patterns-' + backend: on_slow_link + [client_tests / 'patterns', build, backend]}
  foreach link_layer, emulate : on_port
    emulated_clients += {
      f'gloo-@link_layer@-@backend@': emulate + [client_tests / 'gloo', build, backend],
      f'nccl-@link_layer@-@backend@': [with_nccl] + emulate + [client_tests / 'nccl', build, backend],
    }
  endforeach
endforeach

foreach suite, commands : {
  'emulated': emulated_clients,
  'softroce': {
    'rxe-gloo': in_guest + [client_tests / 'gloo', build, 'software'],
    'rxe-nccl': [with_nccl] + in_guest + [client_tests / 'nccl', build, 'software'],
    'rxe-mpi': in_guest + [client_tests / 'mpi', build],
  },
}
  foreach name, command : commands
    test(
      name,
      find_program('env'),
      args: command,
      depends: [cli, shim, nic_preload, client_programs],
      suite: suite,
      is_parallel: suite == 'emulated',
      timeout: 900,
    )
  endforeach
endforeach

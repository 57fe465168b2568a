prefix = get_option('prefix')
integration_directory = get_option('datadir') / 'perf-shim'

integration_paths = configuration_data({
  'VERSION': meson.project_version(),
  'BINDIR': prefix / get_option('bindir'),
  'INTEGRATION': prefix / integration_directory,
})
foreach name : ['bindir', 'libdir']
  integration_paths.set(
    name.to_upper() + '_FROM_HERE',
    run_command(
      ['realpath', '--canonicalize-missing', '--no-symlinks'],
      ['--relative-to', prefix / integration_directory, prefix / get_option(name)],
      check: true,
    ).stdout().strip(),
  )
endforeach

install_subdir('monitoring', install_dir: integration_directory)

fs = import('fs')
foreach file : [
  'cdi/write-spec',
  'enroot/95-perf-shim.sh',
  'host.bash',
  'kubernetes/Containerfile',
  'kubernetes/daemonset.yaml',
  'kubernetes/pod.yaml',
  'logs/rotate',
  'slurm/epilog',
  'slurm/prolog',
  'slurm/task-prolog',
  'systemd/perf-shim-cdi.path',
  'systemd/perf-shim-cdi.service',
  'systemd/perf-shim-logs.service',
  'systemd/perf-shim-logs.timer',
  'systemd/perf-shim-metrics.service',
]
  # systemd reads its units under lib, whatever libdir is.
  folder = file.startswith('systemd/') ? 'lib/systemd/system' : fs.parent(integration_directory / file)
  configure_file(input: file, output: '@PLAINNAME@', configuration: integration_paths, install_dir: folder)
endforeach

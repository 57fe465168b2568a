data_directory = get_option('datadir')
doc_directory = data_directory / 'doc/perf-shim'

# systemd reads it under lib, whatever libdir is.
install_data('tmpfiles.conf', install_dir: 'lib/tmpfiles.d', rename: 'perf-shim.conf')
install_data('completion.bash', install_dir: data_directory / 'bash-completion/completions', rename: 'perf-shim')
install_data('perf-shim.conf', install_dir: doc_directory / 'examples')
install_data('../README.md', '../LICENSE', install_dir: doc_directory)
install_subdir('../docs', install_dir: doc_directory)

manuals = []
if meson.can_run_host_binaries()
  manuals += custom_target(
    output: 'perf-shim.1',
    command: [find_program('command-manual'), meson.get_external_property('emulator', []), cli.full_path()],
    depends: cli,
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endif

lowdown = find_program('lowdown', required: false, native: true)
if lowdown.found()
  manuals += custom_target(
    input: '../docs/configuration.md',
    output: 'perf-shim.conf.5',
    command: [find_program('file-manual'), '@INPUT@', meson.project_version()],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man5',
  )
endif

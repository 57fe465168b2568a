# Catch2 3 has a package for its main(); Debian 12's Catch2 2 has only the library.
catch2 = dependency('catch2-with-main', include_type: 'system', required: false)
if not catch2.found()
  catch2 = meson.get_compiler('cpp').find_library('Catch2WithMain')
endif

verbs_tests = executable(
  'verbs-tests',
  files('verbs/channel_test.cpp', 'verbs/lifecycle_test.cpp', 'verbs/send_queue_test.cpp'),
  dependencies: [rig, catch2],
)
nic_tests = executable('nic-tests', 'nic/strictness_test.cpp', dependencies: [rig, core, catch2])
differential = executable(
  'differential-trials',
  files('differential/main.cpp', 'differential/stream.cpp', 'differential/trial.cpp'),
  dependencies: [rig, core],
)

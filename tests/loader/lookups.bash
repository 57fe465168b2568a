# The loader's tests against mock libraries, for any architecture. For sourcing after common.bash,
# with `compiler` and `shim` set and a function `launch VARIABLE=VALUE... -- COMMAND...`.
: "${compiler:?}" "${shim:?}" "${repository:?}"
sources=$repository/tests/loader

# Without optimisation, so that no lookup becomes a tail call.
compile() { "${compiler[@]}" -std=c++20 -O0 -fPIC -Wl,--as-needed "$@" -pthread -ldl; }

# library FILE FIXTURE [OPTION...]
library() { compile -shared -o "$1" -Wl,-soname,"${1##*/}" "$sources/fixtures/$2.cpp" "${@:3}"; }

build_fixtures() {
  mkdir -p lib plugins sysfs/class/infiniband/mock0
  library lib/libibverbs.so.1 verbs -Wl,--version-script="$sources/fixtures/verbs.map"
  library lib/librenamed.so verbs -Wl,--version-script="$sources/fixtures/verbs.map"
  library lib/libmlx5.so.1 mlx5 -Wl,--version-script="$sources/fixtures/mlx5.map"
  library plugins/linked.so plugin lib/libibverbs.so.1 -Wl,-rpath,\$ORIGIN
  library plugins/eager.so plugin lib/libibverbs.so.1 -DOPENS_AT_LOAD
  library plugins/wheel.so plugin lib/librenamed.so
  library plugins/standalone.so plugin -DSTANDALONE
  library lib/wrapper.so dlsym_wrapper
  library lib/wrapper-by-default.so dlsym_wrapper -DREAL_IN=RTLD_DEFAULT -Wl,--hash-style=sysv
  library lib/tracer.so tracer
  library lib/tracer-by-handle.so tracer -DBY_HANDLE
  compile -o probe "$sources/probe.cpp" -rdynamic
  compile -o probe-read-only "$sources/probe.cpp" -fno-plt -Wl,-z,now,-z,relro
  ln -s "$shim" lib/libperf_shim.so
}

# run_probe CASE OWNER PRELOAD [VARIABLE=VALUE...]: leaves the files `stderr` and `log`.
run_probe() {
  rm -f log
  launch "LD_LIBRARY_PATH=$PWD/lib" "LD_PRELOAD=$3" PERF_SHIM_LOG=log "${@:4}" -- \
    "./${probe:-probe}" "$1" "$2" 2>stderr || fail "$*: status $?: $(<stderr)"
}

quiet_probe() {
  run_probe "$@"
  [[ ! -s stderr ]] || fail "$*: $(<stderr)"
}

test_lookups() {
  local name
  for name in by_handle errors probes local_plugins unloading renamed_copy renamed_copy_after_global \
    threads opening_during_dlopen deep_binding_by_handle; do
    quiet_probe "$name" plain ''
    quiet_probe "$name" shim "$shim"
  done
}

test_other_preloads() {
  local other
  for other in dlsym_wrapper:{wrapper,wrapper-by-default}.so tracer:{tracer,tracer-by-handle}.so; do
    quiet_probe "${other%:*}" plain "${other#*:}"
    quiet_probe "${other%:*}" shim "$shim:${other#*:}"
    quiet_probe "${other%:*}" shim "${other#*:}:$shim"
  done
}

test_as_verbs_library() {
  local probe preload
  for probe in probe probe-read-only; do
    quiet_probe as_verbs_library plain '' NCCL_IBVERBS_LIB=libibverbs.so.1
    for preload in '' "$shim" wrapper.so; do
      quiet_probe as_verbs_library shim "$preload" NCCL_IBVERBS_LIB=libperf_shim.so
    done
  done
}

test_bypass() {
  local name
  for name in deep_binding deep_binding_of_plugin_only; do
    run_probe "$name" shim "$shim"
    expect_warning stderr RTLD_DEEPBIND
    expect_event log bypass '.fix | test("RTLD_DEEPBIND")'
    quiet_probe "$name" shim "$shim" PERF_SHIM_MODE=off
  done
  rmdir sysfs/class/infiniband/mock0
  quiet_probe deep_binding shim "$shim"
}

build_fixtures
test_lookups
test_other_preloads
test_as_verbs_library
test_bypass

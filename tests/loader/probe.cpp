// usage: probe CASE OWNER
// Looks up and calls verbs as applications do, among the libraries of fixtures/. OWNER is "shim" or
// "plain": each case also runs without the shim, to show that nothing else differs.
#include <pthread.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "fixtures/mock.hpp"

#define EXPECT(condition) expect(condition, #condition, __LINE__)

namespace {

constexpr const char* verbs_file = "libibverbs.so.1";
bool has_shim = false;

void expect(bool holds, const char* condition, int line) {
  if (holds) return;
  std::fprintf(stderr, "probe.cpp:%d: not %s\n", line, condition);
  std::exit(1);
}

bool is_in(const void* address, const char* file) {
  Dl_info place{};
  return dladdr(address, &place) != 0 && std::strstr(place.dli_fname, file) != nullptr;
}

bool is_hooked(const void* address, const char* file = verbs_file) {
  return dlerror() == nullptr && is_in(address, has_shim ? "libperf_shim" : file);
}

bool is_missing(const void* address, const char* name) {
  const char* error = dlerror();
  return address == nullptr && error != nullptr && std::strstr(error, name) != nullptr;
}

void* load(const char* file, int flags = RTLD_LOCAL) {
  void* handle = dlopen(file, RTLD_NOW | flags);
  if (handle == nullptr) expect(false, dlerror(), __LINE__);
  return handle;
}

int open_through(void* verbs) {
  return try_to_open(FIND(verbs, ibv_get_device_list), FIND(verbs, ibv_open_device));
}

int open_in_plugin(void* plugin) {
  return reinterpret_cast<int (*)()>(dlsym(plugin, "plugin_open"))();
}

void* call_plugin(void* plugin, const char* function, const char* name) {
  return reinterpret_cast<void* (*)(const char*)>(dlsym(plugin, function))(name);
}

void by_handle() {
  void* verbs = load(verbs_file);
  EXPECT(is_hooked(dlsym(verbs, "ibv_open_device")));
  EXPECT(is_hooked(dlvsym(verbs, "ibv_open_device", "IBVERBS_1.1")));
  EXPECT(is_hooked(dlvsym(verbs, "ibv_create_comp_channel", "IBVERBS_1.0")));
  EXPECT(is_in(dlvsym(verbs, "ibv_open_device", "IBVERBS_1.0"), verbs_file));
  EXPECT(is_in(dlsym(verbs, "ibv_get_device_list"), verbs_file));
  EXPECT(is_hooked(dlsym(load("plugins/linked.so"), "ibv_open_device")));
  EXPECT(open_through(verbs) == reached_owner);
  EXPECT(dlerror() == nullptr);

  void* mlx5 = load("libmlx5.so.1");
  EXPECT(is_hooked(dlvsym(mlx5, "mlx5dv_create_qp", "MLX5_1.3"), "libmlx5"));
  EXPECT(is_hooked(dlsym(mlx5, "mlx5dv_init_obj"), "libmlx5"));
  EXPECT(is_in(dlvsym(mlx5, "mlx5dv_init_obj", "MLX5_1.0"), "libmlx5"));
}

void errors() {
  void* verbs = load(verbs_file);
  // We hook it, but this libibverbs is too old to have it.
  EXPECT(is_missing(dlsym(verbs, "ibv_import_device"), "ibv_import_device"));
  EXPECT(is_missing(dlvsym(verbs, "ibv_open_device", "IBVERBS_9"), "IBVERBS_9"));
  EXPECT(is_missing(dlsym(load("libc.so.6"), "ibv_open_device"), "libc.so.6"));
  EXPECT(is_missing(dlsym(verbs, "no_such_name"), "no_such_name"));
  EXPECT(dlerror() == nullptr);
  EXPECT(dlsym(verbs, "no_such_name") == nullptr);
  errno = ENOTTY;
  EXPECT(is_hooked(dlsym(verbs, "ibv_open_device")) && errno == ENOTTY);
}

void probes() {
  const auto expect_no_verbs = [] {
    EXPECT(is_missing(dlsym(RTLD_DEFAULT, "ibv_open_device"), "ibv_open_device"));
    EXPECT(is_missing(dlvsym(RTLD_DEFAULT, "ibv_open_device", "IBVERBS_1.1"), "ibv_open_device"));
    EXPECT(is_missing(dlsym(load(nullptr), "ibv_open_device"), "ibv_open_device"));
    EXPECT(is_missing(dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2"), "ibv_reg_mr_iova2"));
  };
  expect_no_verbs();
  EXPECT(dlopen(verbs_file, RTLD_NOW | RTLD_NOLOAD) == nullptr);
  load(verbs_file);
  expect_no_verbs();
  load(verbs_file, RTLD_GLOBAL);
  EXPECT(is_hooked(dlsym(RTLD_DEFAULT, "ibv_open_device")));
  EXPECT(is_hooked(dlsym(RTLD_NEXT, "ibv_open_device")));
  EXPECT(is_in(dlvsym(RTLD_DEFAULT, "ibv_open_device", "IBVERBS_1.0"), verbs_file));
  EXPECT(is_missing(dlsym(RTLD_DEFAULT, "mlx5dv_create_qp"), "mlx5dv_create_qp"));
  EXPECT(open_through(RTLD_DEFAULT) == reached_owner);
}

void local_plugins() {
  void* linked = load("plugins/linked.so");
  EXPECT(is_in(call_plugin(linked, "plugin_find", "plugin_open"), "linked.so"));
  EXPECT(is_in(call_plugin(linked, "plugin_find", "ibv_reg_mr_iova2"), verbs_file));
  EXPECT(is_hooked(call_plugin(linked, "plugin_find", "ibv_open_device")));
  EXPECT(open_in_plugin(linked) == reached_owner);

  // The first plugin's RUNPATH is $ORIGIN.
  void* standalone = call_plugin(linked, "plugin_load", "standalone.so");
  EXPECT(standalone != nullptr);
  EXPECT(is_in(dlsym(standalone, "ibv_close_device"), "standalone.so"));
  EXPECT(is_in(call_plugin(standalone, "plugin_find", "ibv_close_device"), "standalone.so"));
  EXPECT(is_missing(call_plugin(standalone, "plugin_find", "ibv_open_device"), "ibv_open_device"));
}

void unloading() {
  for (int round = 0; round < 3; ++round) {
    void* verbs = load(verbs_file);
    if (round == 0) {
      EXPECT(is_hooked(dlsym(verbs, "ibv_open_device")));
    } else {
      EXPECT(open_through(verbs) == reached_owner);
    }
    EXPECT(dlclose(verbs) == 0);
    const bool is_loaded = dlopen(verbs_file, RTLD_NOW | RTLD_NOLOAD) != nullptr;
    EXPECT(is_loaded == (has_shim && round > 0));
  }
}

void renamed_copy() {
  void* wheel = load("plugins/wheel.so");
  EXPECT(open_in_plugin(wheel) == reached_owner);
  EXPECT(is_hooked(dlsym(wheel, "ibv_open_device"), "librenamed"));
  // The system's library joins it.
  EXPECT(open_through(load(verbs_file)) == reached_owner);
  EXPECT(open_in_plugin(wheel) == reached_owner);
}

void renamed_copy_after_global() {
  void* wheel = load("plugins/wheel.so");
  EXPECT(open_through(load(verbs_file, RTLD_GLOBAL)) == reached_owner);
  EXPECT(open_in_plugin(wheel) == reached_owner);
}

void threads() {
  const auto look_up = [](void* verbs) -> void* {
    for (int round = 0; round < 200; ++round) {
      EXPECT(is_hooked(dlsym(verbs, "ibv_open_device")));
      EXPECT(open_through(verbs) == reached_owner);
      dlclose(load("plugins/standalone.so"));
    }
    return nullptr;
  };
  pthread_t others[4];
  for (pthread_t& thread : others) pthread_create(&thread, nullptr, look_up, load(verbs_file));
  for (const pthread_t thread : others) pthread_join(thread, nullptr);
}

pthread_barrier_t constructor_runs;

// One thread opens a device while another is in dlopen, and about to open one too.
void opening_during_dlopen() {
  void* verbs = load(verbs_file);
  const auto list = FIND(verbs, ibv_get_device_list);
  const auto open = FIND(verbs, ibv_open_device);
  pthread_barrier_init(&constructor_runs, nullptr, 2);
  pthread_t loader{};
  pthread_create(
      &loader, nullptr, [](void*) { return load("plugins/eager.so"); }, nullptr);
  pthread_barrier_wait(&constructor_runs);
  EXPECT(try_to_open(list, open) == reached_owner);
  pthread_join(loader, nullptr);
}

void dlsym_wrapper() {
  EXPECT(dlsym(RTLD_DEFAULT, "known_to_the_wrapper") != nullptr);
  void* verbs = load(verbs_file);
  EXPECT(is_hooked(dlsym(verbs, "ibv_open_device")));
  EXPECT(open_through(verbs) == reached_owner);
  EXPECT(ioctl(-1, FIONREAD, nullptr) == -1 && errno == EBADF);
}

void tracer() {
  const int& calls = *static_cast<int*>(dlsym(RTLD_DEFAULT, "traced_calls"));
  EXPECT(getppid() > 0 && calls == 1);
  EXPECT(open_in_plugin(load("plugins/linked.so", RTLD_GLOBAL)) == reached_owner);
  EXPECT(calls == 2);
}

// As NCCL does with NCCL_IBVERBS_LIB.
void as_verbs_library() {
  void* verbs = load(std::getenv("NCCL_IBVERBS_LIB"));
  void* list = dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1");
  void* open = dlvsym(verbs, "ibv_open_device", "IBVERBS_1.1");
  EXPECT(is_hooked(open) && is_in(list, verbs_file));
  EXPECT(is_in(dlvsym(verbs, "ibv_reg_mr_iova2", "IBVERBS_1.8"), verbs_file));
  EXPECT(is_missing(dlvsym(verbs, "ibv_query_port_speed", "IBVERBS_1.16"), "ibv_query_port_speed"));
  EXPECT(is_hooked(dlvsym(load("libmlx5.so.1"), "mlx5dv_create_qp", "MLX5_1.3"), "libmlx5"));
  EXPECT(is_missing(dlsym(RTLD_DEFAULT, "ibv_reg_mr_iova2"), "ibv_reg_mr_iova2"));
  EXPECT(try_to_open(reinterpret_cast<decltype(&ibv_get_device_list)>(list),
                     reinterpret_cast<decltype(&ibv_open_device)>(open)) == reached_owner);
  EXPECT(dlclose(verbs) == 0);
  EXPECT(is_in(dlvsym(RTLD_DEFAULT, "dlerror", dl_version), dl_file));
}

void deep_binding() {
  void* plugin = load("plugins/linked.so", RTLD_DEEPBIND);
  for (int round = 0; round < 2; ++round) EXPECT(open_in_plugin(plugin) == reached_owner);
}

void deep_binding_of_plugin_only() {
  load(verbs_file);
  deep_binding();
}

void deep_binding_by_handle() {
  EXPECT(open_through(load(verbs_file, RTLD_DEEPBIND)) == reached_owner);
}

struct Case {
  const char* name;
  void (*run)();
};

#define CASE(name) \
  Case { #name, name }
constexpr Case cases[] = {
    CASE(by_handle),
    CASE(errors),
    CASE(probes),
    CASE(local_plugins),
    CASE(unloading),
    CASE(renamed_copy),
    CASE(renamed_copy_after_global),
    CASE(threads),
    CASE(opening_during_dlopen),
    CASE(dlsym_wrapper),
    CASE(tracer),
    CASE(as_verbs_library),
    CASE(deep_binding),
    CASE(deep_binding_of_plugin_only),
    CASE(deep_binding_by_handle),
};

}  // namespace

EXPORT void plugin_is_loading() {
  pthread_barrier_wait(&constructor_runs);
  usleep(200'000);  // lets the other thread get as far as it can
}

int main(int count, char** arguments) {
  EXPECT(count == 3);
  has_shim = std::strcmp(arguments[2], "shim") == 0;
  for (const Case& candidate : cases) {
    if (std::strcmp(candidate.name, arguments[1]) != 0) continue;
    candidate.run();
    return 0;
  }
  std::fprintf(stderr, "there is no case %s\n", arguments[1]);
  return 2;
}

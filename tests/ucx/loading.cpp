// usage: ucx-loading local|deep LIBRARY ARGUMENT...
#include <dlfcn.h>

#include <iostream>
#include <string_view>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  if (dlsym(RTLD_DEFAULT, "uct_iface_open") != nullptr) {
    std::cerr << "UCX seems to be loaded already\n";
    return 1;
  }
  void* library =
      dlopen(argv[2], RTLD_NOW | (argv[1] == std::string_view("deep") ? RTLD_DEEPBIND : 0));
  if (library == nullptr) {
    std::cerr << dlerror() << '\n';
    return 1;
  }
  return reinterpret_cast<int (*)(int, char**)>(dlsym(library, "run_job"))(argc - 2, argv + 2);
}

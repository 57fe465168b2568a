// Reads the dynamic sections of loaded objects. We need this because we stand in for dlsym, and so
// cannot use it to find the real one.
#pragma once

#include <link.h>

#include <span>
#include <string_view>

// For code that a sanitizer's runtime reaches through dlsym before it has set itself up. Such code
// calls nothing but its like: not the C library, which is intercepted, nor a template.
#if __has_cpp_attribute(clang::disable_sanitizer_instrumentation)
#define PERF_SHIM_EARLY \
  [[clang::no_sanitize("address", "undefined"), clang::disable_sanitizer_instrumentation]]
#else
#define PERF_SHIM_EARLY [[gnu::no_sanitize("address", "thread", "undefined")]]
#endif

namespace perf_shim::loader {

PERF_SHIM_EARLY bool has_prefix(const char* text, const char* prefix);
PERF_SHIM_EARLY bool is_same(const char* one, const char* other);

// A symbol's default version in one object.
struct Definition {
  void* address;        // null if the object has none
  const char* version;  // empty if it is unversioned
};

PERF_SHIM_EARLY Definition find_definition(const link_map& object, const char* name);
PERF_SHIM_EARLY link_map& own_object();

struct LoadedObject {
  explicit LoadedObject(const dl_phdr_info& info);

  [[nodiscard]] bool contains(const void* address) const;
  [[nodiscard]] bool defines(const char* name) const {
    return find_definition(map, name).address != nullptr;
  }
  [[nodiscard]] bool defines_version(std::string_view version) const;

  // The entry of the global offset table through which it calls a function, or null.
  [[nodiscard]] void** slot_of(std::string_view name) const;
  void rebind(std::string_view name, void* function) const;

  link_map map;  // a copy, without the links
  std::span<const ElfW(Phdr)> segments;
};

// Both allocate nothing. They hold a lock of the dynamic linker, so the callback must not call
// dlopen or dlsym.
template <class Predicate>
bool any_object(Predicate matches) {
  const auto test = [](dl_phdr_info* info, std::size_t, void* predicate) {
    return static_cast<int>((*static_cast<Predicate*>(predicate))(LoadedObject(*info)));
  };
  return dl_iterate_phdr(test, &matches) != 0;
}

void for_each_object(const auto& visit) {
  any_object([&](const LoadedObject& object) {
    visit(object);
    return false;
  });
}

}  // namespace perf_shim::loader

#include "perf_shim/interpose/loader/elf.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace perf_shim::loader {
namespace {

using ElfAddress = ElfW(Addr);
using ElfSymbol = ElfW(Sym);
using VersionNode = ElfW(Verdef);

PERF_SHIM_EARLY ElfAddress dynamic_value(const link_map& object, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// The dynamic linker relocates only some of the entries.
template <class T>
PERF_SHIM_EARLY const T* dynamic_table(const link_map& object, ElfW(Sxword) tag) {
  const ElfAddress value = dynamic_value(object, tag);
  // A vDSO may have been linked at a kernel address.
  const bool is_relocated = value >= object.l_addr && static_cast<std::intptr_t>(value) > 0;
  return reinterpret_cast<const T*>(value == 0 || is_relocated ? value : object.l_addr + value);
}

template <class T>
PERF_SHIM_EARLY const T* at_offset(const void* start, std::size_t bytes) {
  return reinterpret_cast<const T*>(static_cast<const char*>(start) + bytes);
}

PERF_SHIM_EARLY const VersionNode* next_node(const VersionNode* node) {
  return node->vd_next != 0 ? at_offset<VersionNode>(node, node->vd_next) : nullptr;
}

PERF_SHIM_EARLY const char* node_name(const link_map& object, const VersionNode* node) {
  return dynamic_table<char>(object, DT_STRTAB) +
         at_offset<ElfW(Verdaux)>(node, node->vd_aux)->vda_name;
}

struct SymbolRange {
  std::uint32_t begin;
  std::uint32_t end;
};

// The symbols among which a name can be.
PERF_SHIM_EARLY SymbolRange candidates_for(const link_map& object, const char* name) {
  const auto* header = dynamic_table<std::uint32_t>(object, DT_GNU_HASH);
  if (header == nullptr) {
    const auto* older_header = dynamic_table<std::uint32_t>(object, DT_HASH);
    return {0, older_header != nullptr ? older_header[1] : 0};
  }
  const std::uint32_t bucket_count = header[0];
  const std::uint32_t first_hashed = header[1];
  const auto* buckets = at_offset<std::uint32_t>(&header[4], header[2] * sizeof(ElfAddress));
  std::uint32_t hash = 5381;
  for (; *name != '\0'; ++name) hash = hash * 33 + static_cast<unsigned char>(*name);
  const std::uint32_t begin = bucket_count != 0 ? buckets[hash % bucket_count] : 0;
  if (begin == 0) return {0, 0};
  std::uint32_t last = begin;
  while ((buckets[bucket_count + last - first_hashed] & 1U) == 0) ++last;
  return {begin, last + 1};
}

}  // namespace

PERF_SHIM_EARLY bool has_prefix(const char* text, const char* prefix) {
  for (; *prefix != '\0'; ++text, ++prefix) {
    if (*text != *prefix) return false;
  }
  return true;
}

PERF_SHIM_EARLY bool is_same(const char* one, const char* other) {
  return has_prefix(one, other) && has_prefix(other, one);
}

PERF_SHIM_EARLY Definition find_definition(const link_map& object, const char* name) {
  constexpr ElfW(Versym) not_default = 0x8000;
  const auto* symbols = dynamic_table<ElfSymbol>(object, DT_SYMTAB);
  const auto* names = dynamic_table<char>(object, DT_STRTAB);
  const auto* versions = dynamic_table<ElfW(Versym)>(object, DT_VERSYM);
  const SymbolRange range = candidates_for(object, name);
  for (std::uint32_t index = range.begin; index < range.end; ++index) {
    const ElfSymbol& symbol = symbols[index];
    const ElfW(Versym) version = versions != nullptr ? versions[index] : VER_NDX_GLOBAL;
    if (symbol.st_shndx == SHN_UNDEF || (version & not_default) != 0) continue;
    if (!is_same(names + symbol.st_name, name)) continue;
    const auto* node = dynamic_table<VersionNode>(object, DT_VERDEF);
    while (node != nullptr && node->vd_ndx != version) node = next_node(node);
    return {reinterpret_cast<void*>(object.l_addr + symbol.st_value),
            node != nullptr && version != VER_NDX_GLOBAL ? node_name(object, node) : ""};
  }
  return {nullptr, ""};
}

// The list is read without its lock, so the walk is made once, while we are being loaded.
PERF_SHIM_EARLY link_map& own_object() {
  constinit static link_map* found = nullptr;
  link_map* object = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (object != nullptr) return *object;
  object = _r_debug.r_map;
  while (object->l_next != nullptr && object->l_ld != &_DYNAMIC[0]) object = object->l_next;
  __atomic_store_n(&found, object, __ATOMIC_RELAXED);
  return *object;
}

LoadedObject::LoadedObject(const dl_phdr_info& info)
    : map{.l_addr = info.dlpi_addr, .l_name = const_cast<char*>(info.dlpi_name)},
      segments(info.dlpi_phdr, info.dlpi_phnum) {
  for (const auto& segment : segments) {
    if (segment.p_type == PT_DYNAMIC)
      map.l_ld = reinterpret_cast<ElfW(Dyn)*>(map.l_addr + segment.p_vaddr);
  }
}

bool LoadedObject::contains(const void* address) const {
  const ElfAddress offset = reinterpret_cast<ElfAddress>(address) - map.l_addr;
  return std::ranges::any_of(segments, [&](const auto& segment) {
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  });
}

bool LoadedObject::defines_version(std::string_view version) const {
  const auto* node = dynamic_table<VersionNode>(map, DT_VERDEF);
  while (node != nullptr && node_name(map, node) != version) node = next_node(node);
  return node != nullptr;
}

void** LoadedObject::slot_of(std::string_view name) const {
  const auto* symbols = dynamic_table<ElfSymbol>(map, DT_SYMTAB);
  const auto* names = dynamic_table<char>(map, DT_STRTAB);
  for (const auto& [table, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}}) {
    const std::span relocations(dynamic_table<ElfW(Rela)>(map, table),
                                dynamic_value(map, size) / sizeof(ElfW(Rela)));
    for (const auto& relocation : relocations) {
      const auto index = ELF64_R_SYM(relocation.r_info);
      if (index != 0 && symbols[index].st_shndx == SHN_UNDEF &&
          names + symbols[index].st_name == name) {
        return reinterpret_cast<void**>(map.l_addr + relocation.r_offset);
      }
    }
  }
  return nullptr;
}

void LoadedObject::rebind(std::string_view name, void* function) const {
  void** slot = slot_of(name);
  if (slot == nullptr) return;
  const auto page_bytes = static_cast<ElfAddress>(getpagesize());
  const auto page_of = [&](ElfAddress address) { return address - address % page_bytes; };
  const ElfAddress page = page_of(reinterpret_cast<ElfAddress>(slot));
  const bool is_read_only = std::ranges::any_of(segments, [&](const auto& segment) {
    const ElfAddress start = map.l_addr + segment.p_vaddr;
    return segment.p_type == PT_GNU_RELRO && page >= page_of(start) &&
           page < page_of(start + segment.p_memsz);
  });
  const auto protect = [&](int rights) {
    return !is_read_only || mprotect(reinterpret_cast<void*>(page), page_bytes, rights) == 0;
  };
  if (!protect(PROT_READ | PROT_WRITE)) return;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  protect(PROT_READ);
}

}  // namespace perf_shim::loader

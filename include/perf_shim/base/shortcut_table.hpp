#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace perf_shim {

// Finds our object for one of the provider's in five instructions. A key that collides is simply
// not stored, so the caller needs a slower way too. A key's slot does not change while it lives.
template <class Key, class Value>
class ShortcutTable {
 public:
  [[nodiscard]] bool holds(const Key* key) const {
    return slots_[index_of(key)].key.load(std::memory_order_acquire) == key;
  }
  [[nodiscard]] Value& at(const Key* key) const { return *slots_[index_of(key)].value; }

  void add(const Key* key, Value* value) {
    Slot& slot = slots_[index_of(key)];
    const Key* vacant = nullptr;
    // Nobody looks for the key until its creation returns.
    if (slot.key.compare_exchange_strong(vacant, key)) slot.value = value;
  }

  void remove(const Key* key) { slots_[index_of(key)].key.compare_exchange_strong(key, nullptr); }

 private:
  struct Slot {
    std::atomic<const Key*> key{nullptr};
    Value* value = nullptr;
  };
  static constexpr std::size_t slot_count = 65536;

  static std::size_t index_of(const Key* key) {
    return reinterpret_cast<std::uintptr_t>(key) / sizeof(Slot) % slot_count;
  }

  std::array<Slot, slot_count> slots_{};
};

}  // namespace perf_shim

#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "perf_shim/verbs/device.hpp"

namespace perf_shim {

// The open contexts that we manage. Lookups take no lock.
class Registry {
 public:
  [[nodiscard]] Device* find(const ibv_context* context) const {
    for (const Slot& slot : slots_) {
      const ibv_context* candidate = slot.context.load(std::memory_order_acquire);
      if (candidate == context) return slot.device.load(std::memory_order_relaxed);
    }
    return nullptr;
  }

  // Throws if there are too many.
  void add(const ibv_context* context, std::unique_ptr<Device> device) {
    for (Slot& slot : slots_) {
      Device* vacant = nullptr;
      if (slot.device.compare_exchange_strong(vacant, device.get())) {
        slot.device = device.release();
        slot.context = context;
        return;
      }
    }
    throw std::runtime_error("the process has too many contexts open");
  }

  std::unique_ptr<Device> remove(const ibv_context* context) {
    for (Slot& slot : slots_) {
      if (slot.context == context) {
        slot.context = nullptr;
        return std::unique_ptr<Device>(slot.device.exchange(nullptr));
      }
    }
    return nullptr;
  }

 private:
  struct Slot {
    std::atomic<const ibv_context*> context{nullptr};
    std::atomic<Device*> device{nullptr};
  };

  std::array<Slot, 256> slots_{};
};

inline constinit Registry registry;

}  // namespace perf_shim

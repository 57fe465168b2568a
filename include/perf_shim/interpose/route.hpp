#pragma once

#include <atomic>
#include <memory>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

class Port;

// Where a QP leads whose traffic another part of the shim sees. Its Device fills it in.
struct Route {
  std::atomic<Port*> port{nullptr};  // from INIT on
  double link_bytes_per_ns = 0;
  std::uint32_t serial = 0;
  // From before its first send.
  PeerId peer;
  std::uint32_t max_reads = 1;
};

// While it lives, the next RC QP that this thread makes gets the route, and is otherwise left
// alone.
class Adoption : Pinned {
 public:
  explicit Adoption(std::shared_ptr<Route> route)
      : route_(std::move(route)), outer_(std::exchange(current, this)) {}
  ~Adoption() { current = outer_; }

  static std::shared_ptr<Route> take() {
    return current != nullptr ? std::move(current->route_) : nullptr;
  }

 private:
  static inline constinit thread_local Adoption* current = nullptr;

  std::shared_ptr<Route> route_;
  Adoption* const outer_;
};

}  // namespace perf_shim

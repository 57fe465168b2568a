#pragma once

#include <optional>

#include "far_end.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim::ab {

// Keeps the far end of an Endpoint alive: in this process, or in a server's.
class Peer {
 public:
  Peer(Endpoint& near, const Ticket& ticket);

  // The tenant must call this between its polls: a far end in its process has no thread.
  void refill() {
    if (own_far_end_) own_far_end_->refill();
  }

 private:
  std::optional<FarEnd> own_far_end_;
  Descriptor server_;
};

// Gives a far end to each tenant that connects to `ticket.peer`.
[[noreturn]] void serve_far_ends(const Ticket& ticket);

}  // namespace perf_shim::ab

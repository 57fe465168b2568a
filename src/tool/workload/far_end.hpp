#pragma once

#include "endpoint.hpp"

namespace perf_shim::ab {

// The other end of a tenant's QPs. It sends nothing, and keeps receives posted if they are needed.
class FarEnd {
 public:
  // `near` is the tenant's description. Throws if it asks for too much.
  FarEnd(const nlohmann::json& near, const Ticket& ticket, bool sleeps);

  [[nodiscard]] nlohmann::json describe() const;

  // Replaces the receives that have completed.
  void refill();

  // Refills, and sleeps between completions, until the descriptor is readable.
  void serve_until_readable(int descriptor);

 private:
  void post_receive(std::size_t qp);

  std::uint32_t receives_;  // on each QP
  Endpoint endpoint_;
};

// How many receives each of the far end's QPs should hold for this tenant.
std::uint32_t receives_for(const Ticket& ticket);

}  // namespace perf_shim::ab

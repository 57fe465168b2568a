#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstdint>
#include <optional>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/queue/meter.hpp"

namespace perf_shim {

// Who made a QP, as far as that tells what its peer does with the length of a WRITE_WITH_IMM.
enum class Client : std::uint8_t {
  unknown,
  gloo,         // ignores it
  nccl,         // takes it from the immediate
  nccl_by_id,   // reads it
  nccl_plugin,  // may read it
  uccl,         // reads it
  libfabric,    // hands it to its caller
};

// The provider has told the job that a request's data lands in order, so it may be watching a last
// byte. Between pieces there is no such promise.
inline constinit PerDirection<std::atomic<bool>> in_order_was_promised{};

// Which of one QP's requests may be split without the application or its peer noticing.
class SplitRule {
 public:
  SplitRule(SplitImmediate setting, Client client, bool is_out_of_order)
      : setting_(setting), client_(client), is_out_of_order_(is_out_of_order) {}

  // Must see every request that is not small, in order. Counts what has to stay whole.
  bool admits(const ibv_send_wr& wr, std::uint64_t length, std::uint64_t earlier_requests,
              Counters& counters);

 private:
  [[nodiscard]] std::optional<Unsplit> objection_to(const ibv_send_wr& wr) const;
  void follow_nccl(const ibv_send_wr& wr, std::uint64_t length, std::uint64_t earlier_requests);

  SplitImmediate setting_;
  Client client_;
  bool is_out_of_order_;
  bool has_shown_sizes_ = false;  // NCCL has sent an immediate that cannot be an ID
};

}  // namespace perf_shim

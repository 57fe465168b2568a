// The verbs calls whose cost is counted. Each leaves its QP drained.
#pragma once

#include <cstddef>

#include "meter.hpp"
#include "tool/rig/rig.hpp"

namespace bench {

struct Sender {
  ibv_qp* qp;
  ibv_cq* cq;
};

class Calls {
 public:
  Calls(const rig::Host& host, Meter& meter, std::size_t longest_bytes);

  // In a burst of posts, only the last is signalled.
  void post(Sender sender, int burst, std::size_t length_bytes, std::size_t chain_length);
  void post_by_builders(Sender sender, int burst);

  void poll_empty(Sender sender, int burst);
  void poll_one(Sender sender, int burst);
  void poll_many(Sender sender);
  void poll_empty_extended(Sender sender, int burst);
  void poll_one_extended(Sender sender, int burst);

  void post_and_complete(Sender sender, std::size_t length_bytes);

 private:
  [[nodiscard]] ibv_send_wr signalled_write(ibv_sge& sge) const;
  void fill_cq(Sender sender, int completions);
  void await_completion(std::size_t last_offset);

  const rig::Host& host_;
  Meter& meter_;
  rig::Buffer source_;
  rig::Buffer target_;
};

}  // namespace bench

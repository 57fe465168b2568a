#include "far_end.hpp"

#include "perf_shim/base/clock.hpp"
#include "transport.hpp"

namespace perf_shim::ab {
namespace {

constexpr std::size_t max_qps = 1025;
constexpr std::uint64_t max_receives_in_all = 1U << 21U;

std::uint32_t checked_receives(const nlohmann::json& near) {
  const std::size_t qps = near.at("qps").size();
  const auto receives = near.value("wanted_receives", std::uint32_t{0});
  if (qps > max_qps || near.at("bytes") > 1_GiB || qps * receives > max_receives_in_all) {
    throw std::runtime_error("too much was asked for");
  }
  return receives;
}

}  // namespace

// Twice the depth, for a receive may complete after its request; and enough for a far end that
// has to be woken.
std::uint32_t receives_for(const Ticket& ticket) {
  constexpr std::uint32_t least_in_all = 1024;
  const Tenant& tenant = ticket.tenant;
  const std::uint32_t depth =
      std::max(tenant.depth, runs_baseline(ticket) ? baseline_pieces_in_flight : 0);
  return takes_receive(tenant.opcode) ? std::max(2 * depth, least_in_all / tenant.qps) : 0;
}

FarEnd::FarEnd(const nlohmann::json& near, const Ticket& ticket, bool sleeps)
    : receives_(checked_receives(near)),
      endpoint_(ticket.device, ticket.gid_index, near.at("bytes"), sleeps && receives_ > 0,
                std::max(static_cast<int>(near.at("qps").size() * receives_), 1)) {
  while (endpoint_.qps.size() < near.at("qps").size()) endpoint_.add_qp(1, std::max(receives_, 1U));
  endpoint_.connect(near);
  for (std::size_t qp = 0; qp < endpoint_.qps.size(); ++qp) {
    for (std::uint32_t count = 0; count < receives_; ++count) post_receive(qp);
  }
}

nlohmann::json FarEnd::describe() const {
  nlohmann::json description = endpoint_.describe();
  description["receives"] = receives_;
  return description;
}

void FarEnd::post_receive(std::size_t qp) {
  rig::post_receive(endpoint_.qps[qp].get(), qp,
                    endpoint_.buffer.sge(0, endpoint_.buffer.region->length));
}

void FarEnd::refill() {
  std::array<ibv_wc, poll_batch> storage;
  for (bool may_have_more = receives_ > 0; may_have_more;) {
    const auto completions = poll_some(endpoint_.cq.get(), storage);
    for (const ibv_wc& wc : completions) post_receive(wc.wr_id);
    may_have_more = completions.size() == storage.size();
  }
}

void FarEnd::serve_until_readable(int descriptor) {
  std::array sources{pollfd{descriptor, POLLIN, 0},
                     pollfd{endpoint_.channel ? endpoint_.channel->fd : -1, POLLIN, 0}};
  if (endpoint_.channel) ibv_req_notify_cq(endpoint_.cq.get(), 0);
  while (sources[0].revents == 0) {
    if (sources[1].revents != 0) endpoint_.take_event_and_rearm();
    refill();
    wait_for(sources, 1_s);
  }
}

}  // namespace perf_shim::ab

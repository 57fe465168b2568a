// One tenant of `perf-shim ab`: an ordinary verbs program, which also keeps the virtual clock.
// usage: perf-shim-tenant TICKET [serve]
#include <unistd.h>

#include <deque>
#include <iostream>

#include "peer.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/log/warning.hpp"
#include "recorder.hpp"
#include "tool/nccl/variables.hpp"
#include "transport.hpp"

namespace perf_shim::ab {
namespace {

void take_latencies(Figures& figures, const Figures& steps) {
  figures.p50_us = steps.p50_us;
  figures.p99_us = steps.p99_us;
  figures.p999_us = steps.p999_us;
  figures.latency_quantiles = steps.latency_quantiles;
  figures.timeline_worst_us = steps.timeline_worst_us;
}

class Workload {
 public:
  Workload(const Ticket& ticket, Endpoint& endpoint, Transport& transport, Peer& peer,
           std::int64_t start_ns)
      : tenant_(ticket.tenant),
        is_modelled_(ticket.device.empty()),
        endpoint_(endpoint),
        transport_(transport),
        peer_(peer),
        recorder_(ticket, start_ns),
        next_transfer_ns_(start_ns +
                          std::llround(tenant_.start * static_cast<double>(ticket.duration_ns))),
        stop_ns_(start_ns + std::llround(tenant_.stop * static_cast<double>(ticket.duration_ns))),
        lists_per_completion_(requests_per_completion(tenant_) / tenant_.list),
        posted_lists_(tenant_.qps),
        posted_ns_(tenant_.qps) {
    for (std::uint32_t slot = 0; slot < tenant_.depth / tenant_.list * tenant_.qps; ++slot) {
      free_slots_.push_back(slot % tenant_.qps);
    }
    slots_ = free_slots_.size();
  }

  // `steps` is a second workload for the same thread, or null.
  Figures run(Workload* steps) {
    while (monotonic_ns() < next_transfer_ns_) sleep_for(next_transfer_ns_ - monotonic_ns());
    if (tenant_.sleeps) ibv_req_notify_cq(endpoint_.cq.get(), 0);
    while (monotonic_ns() < stop_ns_) {
      const std::int64_t steps_due_ns = steps != nullptr ? steps->advance() : stop_ns_;
      wait(std::min(advance(), steps_due_ns));
    }
    Figures figures = recorder_.finish(monotonic_ns());
    if (steps != nullptr) take_latencies(figures, steps->recorder_.finish(monotonic_ns()));
    return figures;
  }

 private:
  // Returns when there is more to do without a completion.
  std::int64_t advance() {
    completed_.clear();
    const bool may_have_more = transport_.poll(completed_);
    const std::int64_t now_ns = monotonic_ns();
    recorder_.note_time(now_ns);
    for (const std::uint32_t qp : completed_) retire(qp, now_ns);
    post(now_ns);
    peer_.refill();
    if (may_have_more) return 0;
    return std::min({stop_ns_, transport_.due_ns(), is_resting() ? next_transfer_ns_ : stop_ns_});
  }

  // Between two transfers. Nothing would tell us when a last few unsignalled requests are done.
  [[nodiscard]] bool is_resting() const { return awaited_ == 0 && bytes_to_post_ == 0; }

  void retire(std::uint32_t qp, std::int64_t now_ns) {
    recorder_.record(posted_ns_[qp].front(), now_ns);
    posted_ns_[qp].pop_front();
    free_slots_.insert(free_slots_.end(), lists_per_completion_, qp);
    --awaited_;
    if (is_resting()) end_transfer(now_ns);
  }

  void end_transfer(std::int64_t now_ns) {
    recorder_.record_transfer(transfer_begun_ns_, now_ns);
    next_transfer_ns_ = now_ns + tenant_.gap_ns;
  }

  void post(std::int64_t now_ns) {
    const std::uint64_t list_bytes = tenant_.message_bytes * tenant_.list;
    if (is_resting() && now_ns >= next_transfer_ns_) {
      // With a gap and no size, a transfer is what fills the queues once.
      const std::uint64_t by_default = tenant_.gap_ns > 0 ? slots_ * list_bytes : ~std::uint64_t{0};
      bytes_to_post_ = tenant_.transfer_bytes > 0 ? tenant_.transfer_bytes : by_default;
      transfer_begun_ns_ = now_ns;
    }
    for (; bytes_to_post_ > 0 && !free_slots_.empty(); free_slots_.pop_front()) {
      const std::uint32_t qp = free_slots_.front();
      const bool signalled = ++posted_lists_[qp] % lists_per_completion_ == 0;
      if (signalled) {
        posted_ns_[qp].push_back(now_ns);
        ++awaited_;
      }
      transport_.post(qp, signalled);
      bytes_to_post_ -= std::min(bytes_to_post_, list_bytes);
      // With nothing signalled, its time is unknown.
      if (is_resting()) next_transfer_ns_ = now_ns + tenant_.gap_ns;
    }
  }

  // For a completion, or until the time.
  void wait(std::int64_t until_ns) {
    if (tenant_.poll_every_ns > 0 && until_ns > monotonic_ns()) {
      work_until(std::min(monotonic_ns() + tenant_.poll_every_ns, stop_ns_));
    } else if (tenant_.sleeps && until_ns > monotonic_ns()) {
      std::array channel{pollfd{endpoint_.channel->fd, POLLIN, 0}};
      wait_for(channel, until_ns - monotonic_ns());
      if (channel[0].revents != 0) endpoint_.take_event_and_rearm();
    } else if (is_modelled_) {
      // The simulator skips a loop's empty polls. A few stand for them, for whoever counts.
      // If they take time, they were not empty, and a real loop would have gone round.
      const std::int64_t idle_ns = monotonic_ns();
      for (int polls = 0; polls < 8; ++polls) {
        if (transport_.poll_idly(endpoint_.cq.get()) || monotonic_ns() != idle_ns)
          return let_other_threads_run();
      }
      perf_shim_nic_spin(std::max(until_ns, nic::virtual_epoch_ns));
    }
  }

  // The simulator runs them only when this one pauses, which a saturated loop never does.
  void let_other_threads_run() {
    if (monotonic_ns() < next_pause_ns_) return;
    perf_shim_nic_work(nic::virtual_epoch_ns);
    next_pause_ns_ = monotonic_ns() + 20_us;
  }

  void work_until(std::int64_t until_ns) const {
    if (is_modelled_) return perf_shim_nic_work(until_ns);
    while (monotonic_ns() < until_ns) {
    }
  }

  const Tenant& tenant_;
  const bool is_modelled_;
  Endpoint& endpoint_;
  Transport& transport_;
  Peer& peer_;
  Recorder recorder_;
  std::int64_t next_transfer_ns_;
  std::int64_t transfer_begun_ns_ = 0;
  std::int64_t next_pause_ns_ = 0;
  const std::int64_t stop_ns_;
  const std::uint32_t lists_per_completion_;
  std::vector<std::uint64_t> posted_lists_;          // by QP
  std::vector<std::deque<std::int64_t>> posted_ns_;  // by QP, of the signalled lists
  std::deque<std::uint32_t> free_slots_;             // the QP of each
  std::vector<std::uint32_t> completed_;
  std::size_t slots_ = 0;
  std::size_t awaited_ = 0;  // completions
  std::uint64_t bytes_to_post_ = 0;
};

std::unique_ptr<Transport> make_transport(Endpoint& endpoint, const Ticket& ticket) {
  if (ticket.tenant.is_ucx) return make_ucx_transport(endpoint, ticket);
  if (!runs_baseline(ticket)) {
    return ticket.tenant.is_nccl ? make_nccl_transport(endpoint, ticket.tenant)
                                 : make_plain_transport(endpoint, ticket.tenant);
  }
  return ticket.treatment == Treatment::paper ? make_paper_transport(endpoint, ticket)
                                              : make_justitia_transport(endpoint, ticket);
}

// The second workload of a tenant that sends steps.
struct Steps {
  explicit Steps(Ticket main)
      : ticket(std::move(main)),
        endpoint(ticket.device, ticket.gid_index, ticket.tenant.step_bytes, false, 64) {
    ticket.tenant = steps_of(ticket.tenant);
    transport = make_plain_transport(endpoint, ticket.tenant);
    peer.emplace(endpoint, ticket);
  }
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;
  ~Steps() { endpoint.qps.clear(); }

  Ticket ticket;
  Endpoint endpoint;
  std::unique_ptr<Transport> transport;
  std::optional<Peer> peer;
};

// Tells the runner that we are ready, and hears when to begin.
std::int64_t await_start() {
  std::int64_t start_ns = 0;
  rig::require(write(STDIN_FILENO, "", 1) == 1 &&
                   read(STDIN_FILENO, &start_ns, sizeof start_ns) == sizeof start_ns,
               "the runner has gone");
  return start_ns;
}

void run_tenant(const Ticket& ticket) {
  const Tenant& tenant = ticket.tenant;
  const bool is_modelled = ticket.device.empty();
  if (tenant.is_nccl) nccl::Variables().copy_to_environment();
  if (is_modelled) {
    if (perf_shim_nic_join == nullptr)
      throw std::runtime_error("the emulated NIC is not preloaded");
    perf_shim_nic_join(ticket.wall_epoch_ns);
  }
  // Closing a device joins threads, which would wait for ever for a clock that stands still.
  const auto leave = [&] {
    if (is_modelled) perf_shim_nic_leave();
  };
  const std::uint32_t spare_entries = 64 + (runs_baseline(ticket) ? baseline_pieces_in_flight : 0);
  Endpoint endpoint(ticket.device, ticket.gid_index, tenant.message_bytes, tenant.sleeps,
                    static_cast<int>(tenant.qps * tenant.depth / tenant.list + spare_entries));
  const ScopeExit leave_before_closing(leave);
  if (is_modelled) perf_shim_nic_settle();
  const auto transport = make_transport(endpoint, ticket);
  Peer peer(endpoint, ticket);
  const auto steps = tenant.step_bytes > 0 ? std::make_unique<Steps>(ticket) : nullptr;
  if (is_modelled) perf_shim_nic_settle();
  const std::int64_t start_ns = is_modelled ? ticket.start_ns : await_start();
  Workload workload(ticket, endpoint, *transport, peer, start_ns);
  const auto stepping = steps
                            ? std::make_unique<Workload>(steps->ticket, steps->endpoint,
                                                         *steps->transport, *steps->peer, start_ns)
                            : nullptr;
  std::cout << nlohmann::json(workload.run(stepping.get())) << std::endl;
  // Before the far end goes, or the requests in flight would fail.
  endpoint.qps.clear();
}

}  // namespace
}  // namespace perf_shim::ab

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const auto ticket = nlohmann::json::parse(arguments.at(0)).get<perf_shim::ab::Ticket>();
  if (arguments.size() > 1) perf_shim::ab::serve_far_ends(ticket);
  perf_shim::ab::run_tenant(ticket);
  return 0;
} catch (const std::exception& error) {
  std::cerr << perf_shim::printable(error.what()) << '\n';
  return 1;
}

#pragma once

#include <deque>
#include <map>
#include <vector>

#include "perf_shim/schedule/policy.hpp"
#include "perf_shim/schedule/scheduler.hpp"

// The policy and some tenants' schedulers, closed over a FIFO link on a clock of the test's own.
class FifoLink {
 public:
  // Always has work.
  struct Stream {
    std::int64_t round_trip_ns = 0;
    std::int64_t peer_ns_per_piece = 0;  // for a slow consumer
    perf_shim::Flow flow;
    std::int64_t peer_busy_until_ns = 0;
    double bytes_per_ns = 0;
  };

  struct Tenant {
    double weight = 1;
    std::int64_t away_ns = 0;  // between two looks at its CQ
    bool has_gaps = false;     // its NIC can keep a pace
    double paced_until_ns = 0;
    perf_shim::RateCap cap;
    perf_shim::Scheduler scheduler{perf_shim::Direction::outbound, 0, cap};
    perf_shim::Scheduler::Report report;
    std::deque<Stream> streams;
    double bytes_per_ns = 0;
  };

  // It carries so much payload, and reports a speed that includes the headers.
  explicit FifoLink(double bytes_per_ns)
      : reported_bytes_per_ns(bytes_per_ns * (1 + perf_shim::packet_overhead_bytes / 4096.0)),
        bytes_per_ns_(bytes_per_ns) {}

  Tenant& add_tenant(std::int64_t round_trip_ns, double weight = 1) {
    Tenant& tenant = tenants.emplace_back();
    tenant.weight = weight;
    add_stream(tenant, round_trip_ns);
    return tenant;
  }

  void add_stream(Tenant& tenant, std::int64_t round_trip_ns,
                  std::int64_t peer_ns_per_piece = 0) const {
    Stream& stream = tenant.streams.emplace_back();
    stream.round_trip_ns = round_trip_ns;
    stream.peer_ns_per_piece = peer_ns_per_piece;
    stream.flow.owner = &stream;
    tenant.scheduler.add(stream.flow, static_cast<std::uint16_t>(tenant.streams.size()));
    tenant.scheduler.update(stream.flow, {.has_work = true}, now_ns_);
  }

  // Steers once per round, as heartbeats would. The figures are those of the last round.
  void run(int rounds, std::int64_t round_ns) {
    for (; rounds > 0; --rounds) {
      steer();
      run_round(round_ns);
    }
  }

  [[nodiscard]] double utilisation() const {
    double total = 0;
    for (const Tenant& tenant : tenants) total += tenant.bytes_per_ns;
    return total / bytes_per_ns_;
  }

  std::deque<Tenant> tenants;
  double reported_bytes_per_ns;
  bool protects = false;
  std::int64_t latency_target_ns = 0;  // of a neighbour
  std::int64_t foreign_queue_ns = 0;
  std::int64_t ack_delay_ns = 0;  // which a drain's probes are too small to meet
  double longest_queue_ns = 0;

 private:
  struct Piece {
    Tenant* tenant;
    Stream* stream;
    perf_shim::Timing timing;
    std::uint64_t flow_completed_bytes;
  };

  void steer() {
    using namespace perf_shim;
    std::vector<Presence> all;
    for (const Tenant& tenant : tenants) {
      Presence& presence = all.emplace_back(Presence{all.size(), tenant.weight, TenantClass::bulk});
      presence.load[Direction::outbound] = {true, true, tenant.bytes_per_ns,
                                            tenant.report.base_delay_ns};
    }
    if (latency_target_ns > 0) {
      all.push_back({.tenant_id = all.size(),
                     .tenant_class = TenantClass::latency,
                     .latency_target_ns = latency_target_ns});
    }
    for (std::size_t index = 0; index < tenants.size(); ++index) {
      std::swap(all[0], all[index]);
      Tenant& tenant = tenants[index];
      tenant.scheduler.steer(decide(Direction::outbound, all[0], std::span(all).subspan(1),
                                    {.link = {reported_bytes_per_ns}, .always_protect = protects})
                                 .directive);
      for (Stream& stream : tenant.streams) tenant.scheduler.place(stream.flow);
      post(tenant);
    }
  }

  void post(Tenant& tenant) {
    for (auto turn = tenant.scheduler.next(now_ns_); turn.flow != nullptr;
         turn = tenant.scheduler.next(now_ns_)) {
      auto& stream = *static_cast<Stream*>(turn.flow->owner);
      const std::uint64_t bytes = turn.grant.piece_bytes;
      const bool has_gap = tenant.has_gaps && turn.grant.pace_bytes_per_ns > 0;
      const auto now_ns = static_cast<double>(now_ns_);
      const double start_ns = std::max(now_ns, tenant.paced_until_ns);
      if (has_gap)
        tenant.paced_until_ns =
            start_ns + static_cast<double>(bytes) / turn.grant.pace_bytes_per_ns;
      busy_until_ns_ =
          std::max(busy_until_ns_, start_ns) + static_cast<double>(bytes) / bytes_per_ns_;
      longest_queue_ns = std::max(longest_queue_ns, busy_until_ns_ - start_ns);
      perf_shim::Flow::Progress progress = stream.flow.progress;
      pieces_.emplace(completion_seen_ns(tenant, stream, bytes),
                      Piece{&tenant,
                            &stream,
                            {.posted_ns = now_ns_,
                             .held_ns = static_cast<std::uint32_t>(start_ns - now_ns),
                             .retired_bytes = static_cast<std::uint32_t>(bytes)},
                            progress.completed_bytes});
      progress.in_flight_bytes += bytes;
      tenant.scheduler.served(turn, {.bytes = bytes, .had_gaps = has_gap});
      tenant.scheduler.update(stream.flow, progress, now_ns_);
    }
  }

  // Of the piece that the link has just been given.
  std::int64_t completion_seen_ns(const Tenant& tenant, Stream& stream, std::uint64_t bytes) const {
    stream.peer_busy_until_ns =
        std::max(stream.peer_busy_until_ns, static_cast<std::int64_t>(busy_until_ns_)) +
        stream.peer_ns_per_piece;
    const std::int64_t done_ns = stream.peer_busy_until_ns + stream.round_trip_ns +
                                 foreign_queue_ns +
                                 (bytes > perf_shim::Drains::probe_bytes ? ack_delay_ns : 0);
    return tenant.away_ns > 0 ? (done_ns / tenant.away_ns + 1) * tenant.away_ns : done_ns;
  }

  void complete(Piece piece, std::int64_t round_ns) {
    const std::uint32_t bytes = piece.timing.retired_bytes;
    perf_shim::Flow& flow = piece.stream->flow;
    for (double* rate : {&piece.tenant->bytes_per_ns, &piece.stream->bytes_per_ns}) {
      *rate += bytes / static_cast<double>(round_ns);
    }
    perf_shim::Scheduler& scheduler = piece.tenant->scheduler;
    scheduler.update(
        flow, {flow.progress.in_flight_bytes - bytes, flow.progress.completed_bytes + bytes, true},
        now_ns_);
    piece.timing.flow_delivered_bytes =
        static_cast<std::uint32_t>(flow.progress.completed_bytes - piece.flow_completed_bytes);
    const std::int64_t away_ns = piece.tenant->away_ns;
    const bool poll_has_more = away_ns > 0 && !pieces_.empty() && pieces_.begin()->first == now_ns_;
    if (poll_has_more) return;
    scheduler.observe(flow, piece.timing, now_ns_, away_ns);
    post(*piece.tenant);
  }

  void run_round(std::int64_t round_ns) {
    constexpr std::int64_t sweep_interval_ns = 1'000'000;
    longest_queue_ns = 0;
    for (Tenant& tenant : tenants) {
      tenant.bytes_per_ns = 0;
      for (Stream& stream : tenant.streams) stream.bytes_per_ns = 0;
    }
    for (const std::int64_t end_ns = now_ns_ + round_ns; now_ns_ < end_ns;) {
      const std::int64_t sweep_ns = std::min(now_ns_ + sweep_interval_ns, end_ns);
      while (!pieces_.empty() && pieces_.begin()->first < sweep_ns) {
        now_ns_ = pieces_.begin()->first;
        complete(pieces_.extract(pieces_.begin()).mapped(), round_ns);
      }
      now_ns_ = sweep_ns;
      for (Tenant& tenant : tenants) {
        tenant.scheduler.check_for_stalls(now_ns_);
        post(tenant);
      }
    }
    for (Tenant& tenant : tenants) tenant.report = tenant.scheduler.report(now_ns_);
  }

  double bytes_per_ns_;
  std::int64_t now_ns_ = 1'000'000'000;
  double busy_until_ns_ = 0;
  std::multimap<std::int64_t, Piece> pieces_;  // by completion time
};

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "perf_shim/host/record.hpp"
#include "perf_shim/queue/meter.hpp"
#include "perf_shim/runtime/journal.hpp"

namespace perf_shim {

// What a latency or rate process suffers on one port, and beside whom: for its record and the log.
class DelayWatch {
 public:
  explicit DelayWatch(Journal& journal) : journal_(journal) {}

  // From then on, samples count as taken beside the other bulk tenants among these.
  void note_neighbours(std::span<const Record* const> records, std::uint64_t own_tenant_id,
                       std::int64_t now_ns);
  void add(const Delays& samples, std::int64_t now_ns);
  // Logs what is left, when the process no longer waits for small requests.
  void finish(std::int64_t now_ns);

  // Of the last second or two.
  [[nodiscard]] Record::Delay recent(std::int64_t now_ns) const;

 private:
  void log(std::int64_t now_ns);

  Journal& journal_;
  std::int64_t least_ns_ = 0;
  Delays newer_;
  Delays older_;
  std::int64_t newer_since_ns_ = 0;

  std::vector<Journal::Sender> senders_;
  Delays unlogged_;
  std::int64_t unlogged_since_ns_ = 0;
  std::int64_t logged_mean_ns_ = 0;
  Cadence cadence_;
};

}  // namespace perf_shim

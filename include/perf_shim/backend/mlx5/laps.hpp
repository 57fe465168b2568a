#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>

#include "perf_shim/base/lock.hpp"

namespace perf_shim::mlx5 {

// CQE numbers wrap. If CQEs went on past a WAIT that is held up, as behind a SEND without a
// receive, it would come to wait for one of the next round. So they are counted in laps, and no lap
// begins while a WAIT of the one before last is still in a send queue.
class Laps {
 public:
  // One QP's newest WAIT of an even and of an odd lap, by its position in the ledger.
  using Waits = std::array<std::optional<std::uint32_t>, 2>;

  explicit Laps(std::uint32_t cqes_per_lap) : cqes_per_lap_(cqes_per_lap) {}

  // Returns whether so many more CQEs may come.
  bool allow(std::uint32_t cqes) {
    const std::lock_guard guard(lock_);
    if (cqes_ >= cqes_per_lap_) {
      if (waiting_qps_[1 - lap_] > 0) return false;
      lap_ = 1 - lap_;
      cqes_ = 0;
    }
    cqes_ += cqes;
    return true;
  }

  void note_wait(Waits& waits, std::uint32_t position) {
    const std::lock_guard guard(lock_);
    if (!std::exchange(waits[lap_], position)) ++waiting_qps_[lap_];
  }

  // Returns whether the QP has any left.
  bool retire(Waits& waits, auto has_ended) {
    for (std::size_t lap = 0; lap < waits.size(); ++lap) {
      if (!waits[lap] || !has_ended(*waits[lap])) continue;
      waits[lap].reset();
      const std::lock_guard guard(lock_);
      --waiting_qps_[lap];
    }
    return waits[0] || waits[1];
  }

 private:
  const std::uint32_t cqes_per_lap_;
  Lock lock_;
  std::size_t lap_ = 0;
  std::uint32_t cqes_ = 0;
  std::array<std::uint32_t, 2> waiting_qps_{};
};

}  // namespace perf_shim::mlx5

// The only part of the benchmarks that knows the library's insides.
#include "control_wqes.hpp"

#include "perf_shim/backend/mlx5/metronome.hpp"
#include "perf_shim/base/clock.hpp"

namespace bench {
namespace {

namespace mlx5 = perf_shim::mlx5;

constexpr int wqe_burst = 64;
// Nothing is polled, so the queue holds the whole run.
constexpr std::uint32_t loopback_depth = 8000;

}  // namespace

void post_waits(const rig::Host& host, Meter& meter) {
  const mlx5::PrivateCq silent(host.context.get());
  mlx5::Loopback queue(host.pd.get(), 0, loopback_depth);
  const auto wqe = mlx5::wait_wqe(queue.number(), silent.number(), mlx5::already_arrived, 0);
  for (int round = -10; round < 100; ++round) {
    if (round == 0) meter.start();
    meter.count([&] {
      queue.post(wqe, wqe_burst);
      return 0;
    });
    meter.finish(wqe_burst);
  }
}

void post_beats(const rig::Host& host, Meter& meter, std::uint32_t ticks) {
  constexpr auto patience_ns = std::chrono::nanoseconds(std::chrono::minutes(1)).count();
  mlx5::Metronome metronome(host.pd.get(), 0, 1);
  const mlx5::Loopback queue(host.pd.get(), 0, loopback_depth);
  const mlx5::RawPoster poster(queue.qp());
  const auto post_beat = [&] {
    if (const auto beat = metronome.admit(ticks, 0))
      poster.post(std::array{mlx5::wait_wqe(queue.number(), beat->cq_number, beat->cqe_index, 0)},
                  0);
    return 0;
  };
  const auto has_caught_up = [&] { return metronome.begin(0) && metronome.held_ns() == 0; };
  for (int round = -10; round < 40; ++round) {
    if (round == 0) meter.start();
    meter.count(post_beat, wqe_burst);
    meter.finish(wqe_burst);
    metronome.end();
    rig::require(perf_shim::wait_until(has_caught_up, patience_ns), "the metronome hangs");
  }
}

}  // namespace bench

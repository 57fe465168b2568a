#include "perf_shim/schedule/capacity.hpp"

#include <algorithm>

namespace perf_shim {
namespace {

// Over this many rounds the window grows more than tenfold.
constexpr int rounds_in_plateau = 8;
// Trying the reported speed again costs victims a plateau, which is then outside their p99.
constexpr std::int64_t plateaus_between_tries = 200;

}  // namespace

void Capacity::steer(const LinkRates& rates) {
  rates_ = rates;
  if (shown_bytes_per_ns_ > 0) shown_bytes_per_ns_ = std::max(shown_bytes_per_ns_, rates.all);
}

bool Capacity::note_short_round(double bytes_per_ns, std::int64_t now_ns) {
  if (short_rounds_++ == 0 || bytes_per_ns > 1.15 * plateau_.mean_bytes_per_ns)
    plateau_ = {.start_ns = now_ns};
  plateau_.mean_bytes_per_ns += (bytes_per_ns - plateau_.mean_bytes_per_ns) / ++plateau_.rounds;
  if (plateau_.rounds < rounds_in_plateau) return false;
  shown_bytes_per_ns_ = std::max(plateau_.mean_bytes_per_ns + rates_.neighbours, rates_.all);
  shown_until_ns_ = now_ns + plateaus_between_tries * (now_ns - plateau_.start_ns);
  short_rounds_ = 0;
  return true;
}

void Capacity::note_good_round(std::int64_t now_ns) {
  short_rounds_ = 0;
  if (now_ns >= shown_until_ns_) shown_bytes_per_ns_ = 0;
}

double Capacity::bytes_per_ns() const {
  return shown_bytes_per_ns_ > 0 ? std::min(shown_bytes_per_ns_, rates_.reported) : rates_.reported;
}

}  // namespace perf_shim

// Marks what callgrind is to count, and times it for runs without callgrind.
#pragma once

#include <algorithm>
#include <chrono>
#include <iostream>
#include <vector>

namespace bench {

// bench/cpu/run finds this by its name. All that it holds besides the call is the passing of
// arguments, since anything more would pad the stock figure and shrink the shim's percentage.
template <class Call>
[[gnu::noinline]] auto measured(const Call& call) {
  return call();
}

class Meter {
 public:
  // Until then, calls only warm up.
  void start() { is_counting_ = true; }

  // Makes the call `times` times, and returns the last result.
  template <class Call>
  auto count(const Call& call, int times = 1) {
    if (!is_counting_) {
      while (--times > 0) call();
      return call();
    }
    const auto from = std::chrono::steady_clock::now();
    while (--times > 0) measured(call);
    const auto result = measured(call);
    pending_ += std::chrono::steady_clock::now() - from;
    return result;
  }

  // Says how many operations the calls since the last time came to.
  void finish(int operations) {
    if (!is_counting_) return;
    operations_ += operations;
    times_ns_.push_back(pending_.count() / operations);
    pending_ = {};
  }

  // The number of operations, and the median time of one in ns.
  void print() {
    std::ranges::sort(times_ns_);
    std::cout << operations_ << ' ' << times_ns_.at(times_ns_.size() / 2) << '\n';
  }

 private:
  bool is_counting_ = false;
  long operations_ = 0;
  std::chrono::duration<double, std::nano> pending_{};
  std::vector<double> times_ns_;
};

}  // namespace bench

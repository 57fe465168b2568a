#pragma once

#include <algorithm>
#include <cmath>

namespace perf_shim::nic {

// The rate at which a NIC lets one QP send (DCQCN, SIGCOMM '15), with the parameters that
// docs/fabric.md names. Its timers are worked out when they matter.
class Dcqcn {
 public:
  // At the receiver, for a marked packet: whether it tells the sender.
  bool notifies(double now_ns) {
    if (now_ns < notified_ns_ + cut_interval_ns) return false;
    notified_ns_ = now_ns;
    return true;
  }

  // At the sender. Rates are parts of the link's.
  void cut(double now_ns) {
    advance(now_ns);
    if (cut_ns_ >= 0)
      alpha_ = alpha_ * std::pow(1 - gain, (now_ns - cut_ns_) / alpha_interval_ns) + gain;
    if (raises_ > 0) target_ = rate_;
    rate_ = std::max(rate_ * (1 - std::min(alpha_, 1.0) / 2), least_rate);
    raises_ = 0;
    cut_ns_ = raised_ns_ = now_ns;
  }

  [[nodiscard]] double next_packet_ns() const { return next_packet_ns_; }
  void note_packet(double sending_ns, double now_ns) {
    advance(now_ns);
    next_packet_ns_ = rate_ < 0.999 ? now_ns + sending_ns / rate_ : 0;
  }

 private:
  static constexpr double cut_interval_ns = 4000;
  static constexpr double alpha_interval_ns = 1000;
  static constexpr double gain = 1.0 / 256;
  static constexpr double raise_interval_ns = 300'000;
  static constexpr double additive_raise = 0.0002;  // 20 Mbit/s of 100 Gb/s
  static constexpr double hyper_raise = 0.002;
  static constexpr double least_rate = 0.001;

  // The first raise only recovers, the second adds a little, and the rest add more.
  void advance(double now_ns) {
    for (; rate_ < 0.999 && raised_ns_ + raise_interval_ns <= now_ns;
         raised_ns_ += raise_interval_ns) {
      if (++raises_ > 1)
        target_ = std::min(target_ + (raises_ == 2 ? additive_raise : hyper_raise), 1.0);
      rate_ = (rate_ + target_) / 2;
    }
  }

  double rate_ = 1;
  double target_ = 1;
  double alpha_ = 1;
  int raises_ = 0;  // since the last cut
  double cut_ns_ = -1;
  double raised_ns_ = 0;
  double notified_ns_ = -cut_interval_ns;
  double next_packet_ns_ = 0;
};

}  // namespace perf_shim::nic

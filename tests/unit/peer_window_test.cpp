#include "perf_shim/schedule/peer_window.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "perf_shim/host/record.hpp"
#include "support/catch.hpp"

using namespace perf_shim;

namespace {

// Senders that keep their windows full toward one link, in steps of a round trip.
struct Incast {
  static constexpr double bytes_per_ns = 12.5;
  static constexpr double idle_ns = 2400;
  static constexpr std::int64_t target_ns = 10_us;

  struct Sender {
    double weight;
    PeerWindow window;

    [[nodiscard]] double bytes() const { return static_cast<double>(window.bytes()); }
  };

  [[nodiscard]] double queue_ns() const {
    double bytes = foreign_bytes;
    for (const Sender& sender : senders) bytes += sender.bytes();
    return std::max(bytes / bytes_per_ns - idle_ns, 0.0);
  }

  void run_for(std::int64_t duration_ns) {
    for (const std::int64_t end_ns = now_ns + duration_ns; now_ns < end_ns;) {
      const double delay_ns = idle_ns + queue_ns();
      const std::int64_t posted_ns = std::exchange(now_ns, now_ns + std::llround(delay_ns));
      for (Sender& sender : senders) take_turn(sender, posted_ns, delay_ns);
    }
  }

  bool gives_up_within(std::int64_t duration_ns) {
    for (const std::int64_t end_ns = now_ns + duration_ns; now_ns < end_ns;) {
      run_for(1);
      if (std::ranges::any_of(senders,
                              [](const Sender& sender) { return sender.window.has_given_up(); }))
        return true;
    }
    return false;
  }

  void take_turn(Sender& sender, std::int64_t posted_ns, double delay_ns) const {
    PeerWindow& window = sender.window;
    const double sent_bytes = sender.bytes();
    window.note_posted(window.bytes(), posted_ns);
    window.note_full(now_ns);
    window.retry_if_due(now_ns);
    if (window.has_given_up()) return;
    window.observe(
        {.posted_ns = posted_ns,
         .now_ns = now_ns,
         .delay_ns = delay_ns,
         .retired_bytes = sent_bytes,
         .port_had_slack = true},
        {.target_ns = target_ns, .weight = sender.weight, .link_bytes_per_ns = bytes_per_ns});
  }

  std::vector<Sender> senders;
  double foreign_bytes = 0;
  std::int64_t now_ns = 1_s;
};

}  // namespace

TEST_CASE("senders to one peer share it by weight, below the target") {
  Incast incast{.senders = {{1}, {3}}};
  incast.run_for(10_ms);
  CHECK(incast.senders[1].bytes() / incast.senders[0].bytes() == Approx(3).epsilon(0.05));
  CHECK(incast.queue_ns() > 0);
  CHECK(incast.queue_ns() < Incast::target_ns);
}

TEST_CASE("eight times the senders only about double a peer's queue") {
  Incast few{.senders = std::vector<Incast::Sender>(5, {1})};
  Incast many{.senders = std::vector<Incast::Sender>(40, {1})};
  for (Incast* incast : {&few, &many}) incast->run_for(20_ms);
  CHECK(many.queue_ns() < 2.1 * few.queue_ns());
  CHECK(many.queue_ns() < 2 * Incast::target_ns);
}

TEST_CASE("a latecomer finds the idle delay behind a standing queue") {
  Incast incast{.senders = std::vector<Incast::Sender>(4, {1})};
  incast.run_for(5_ms);
  REQUIRE(incast.queue_ns() > 4_us);
  incast.senders.push_back({1});
  incast.run_for(10_ms);
  CHECK(incast.senders.back().window.base_ns() == Approx(Incast::idle_ns).margin(500));
}

TEST_CASE("beside a queue that others keep, a sender paces in time, gives up, and tries again") {
  Incast incast{.senders = {{1}}};
  PeerWindow& window = incast.senders[0].window;
  incast.run_for(1_ms);
  incast.foreign_bytes = 512_KiB;
  incast.run_for(2_ms);
  REQUIRE(window.keeps_time());
  window.note_posted(min_piece_bytes, incast.now_ns);
  for (int piece = 0; piece < 4; ++piece) window.note_posted(min_piece_bytes, incast.now_ns);
  CHECK(window.opens_ns(0) > incast.now_ns + 40_us);

  CHECK(incast.gives_up_within(10_ms));
  incast.foreign_bytes = 0;
  incast.run_for(2_s);
  CHECK(!window.has_given_up());
}

TEST_CASE("senders that share a queue do not take each other for foreign") {
  Incast incast{.senders = std::vector<Incast::Sender>(30, {1})};
  CHECK(!incast.gives_up_within(100_ms));
}

TEST_CASE("a short queue that no roll call empties is foreign") {
  Incast incast{.senders = {{1}}};
  incast.run_for(1_ms);
  incast.foreign_bytes = 160_KiB;
  CHECK(incast.gives_up_within(10_ms));
}

TEST_CASE("a report keeps that a sender gave up, though it has tried again since") {
  HeldBy held_by{Congestion::foreign, PeerId(7), 9_us};
  held_by.take_worse({Congestion::at_peer, PeerId(7), 20_us});
  CHECK(held_by.congestion == Congestion::foreign);
}

TEST_CASE("a peer is named by its address") {
  CHECK(text_of(PeerId(7)) == "LID 7");
  PeerId peer;
  peer.bytes = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 9};
  CHECK(text_of(peer) == "192.0.2.9");
}

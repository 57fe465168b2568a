#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <random>
#include <sstream>
#include <utility>

#include "tool/rig/rig.hpp"

// The same numbers on every standard library, which the distributions do not promise.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t any() { return engine_(); }
  std::uint32_t below(std::uint64_t bound) { return static_cast<std::uint32_t>(engine_() % bound); }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  std::uint32_t pick(std::initializer_list<std::uint32_t> values) {
    return std::data(values)[below(values.size())];
  }

 private:
  std::mt19937_64 engine_;
};

// Brisk trials are long and deep, and most of their requests are short. Heavy ones are deep, and
// theirs are long, so that QPs use up whole turns.
enum class Pace : std::uint8_t { thorough, brisk, heavy };

// One connection with memory of its own, and the random requests on it.
class Stream {
 public:
  static constexpr std::uint64_t idle_receive_id = 0x1d1e;

  Stream(const rig::Host& near, ibv_cq* near_cq, const rig::Host& far, ibv_cq* far_cq,
         std::uint64_t seed, Pace pace);

  // Each ends on a completion, so that afterwards the queue is known to be empty.
  void post_requests(bool is_being_polled);
  void post_requests_with_fault();

  // What must now come, on the near CQ and on the far one.
  std::size_t take_expected_sends() { return std::exchange(expected_sends_, 0); }
  std::size_t take_expected_receives() { return std::exchange(expected_receives_, 0); }

  // After a fault: flushes both ends, and then reconnects them.
  void fail_both_ends() const;
  void recover();

  void write_memory_digest();
  std::string take_transcript() { return std::exchange(transcript_, {}).str(); }
  [[nodiscard]] std::uint64_t posted_requests() const { return posted_requests_; }
  [[nodiscard]] const rig::Connection& connection() const { return connection_; }

 private:
  struct Request {
    ibv_send_wr wr{};
    std::vector<ibv_sge> sges;
    std::array<std::uint8_t, 64> inline_data{};
  };

  std::uint32_t random_length();
  std::uint64_t random_wr_id();
  void scatter(Request& request, std::size_t area, std::uint32_t length);
  void make_request(Request& request);
  void make_faulty_request(Request& request);
  void post_chain(std::deque<Request>& chain);
  int submit(std::deque<Request>& chain, bool fits, ibv_send_wr*& bad_wr);

  Dice dice_;
  Pace pace_;
  std::ostringstream transcript_;
  std::uint64_t posted_requests_ = 0;
  const rig::Host& near_;
  const rig::Host& far_;
  bool frees_slots_on_poll_;
  rig::Buffer local_;
  rig::Buffer remote_;
  rig::Connection connection_;
  std::uint32_t outstanding_ = 0;
  std::size_t expected_sends_ = 0;
  std::size_t expected_receives_ = 0;

  // The range that the failing request would have filled, and what it would have put there.
  std::span<std::uint8_t> fault_range_;
  std::vector<std::uint8_t> fault_before_;
  std::vector<std::uint8_t> fault_intended_;
  bool has_failed_ = false;
};

// Seeded UCP traffic. What it prints must be the same with and without the shim, and it checks
// order and data itself. A library, so that it can be linked or loaded.
//
// usage: PROGRAM FIRST_SEED COUNT | PROGRAM absent MILLISECONDS
#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>
#include <map>
#include <random>
#include <thread>

#include "pair.hpp"
#include "perf_shim/base/hash.hpp"

namespace ucx_test {
namespace {

constexpr std::size_t area_bytes = 1U << 19U;
constexpr std::size_t connection_count = 3;

// Each connection has an area of the remote memory, and a model of what it is to hold.
class Trial {
 public:
  explicit Trial(std::uint64_t seed)
      : seed_(seed),
        random_(seed),
        pair_(connection_count * area_bytes, seed % 3 == 0),
        model_(pair_.remote) {
    const ucp_am_handler_param_t handler{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                       UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                       UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                         .cb = on_message,
                                         .arg = this};
    require(ucp_worker_set_am_recv_handler(pair_.far, &handler));
    while (connections_.size() < connection_count)
      connections_.push_back(&pair_.connect(!connections_.empty()));
  }

  void run() {
    for (int round = 0; round < 12; ++round) {
      for (std::size_t count = 1 + below(8); count > 0; --count)
        add_exchange(below(connection_count));
      expect(pair_.finish() == 0, "all succeeds");
      pair_.await([&] { return awaited_messages_.empty(); });
      expect(wrong_messages_ == 0,
             "a message comes once, whole, and after what was put before its fence");
      pair_.start([&](Operation& flush, auto* how) {
        flush.check = [&] {
          expect(pair_.remote == model_, "a flushed worker's puts have all landed");
        };
        return ucp_worker_flush_nbx(pair_.near, how);
      });
      expect(pair_.finish() == 0, "a flush succeeds");
      is_used_ = {};
    }
    std::cout << "seed " << seed_ << ": memory "
              << perf_shim::stable_hash(std::as_bytes(std::span(pair_.remote)));
    end_connections();
  }

 private:
  struct Range {
    std::size_t offset;
    std::size_t length;
  };
  struct Promise {
    Range range;
    Bytes in_memory;
    Bytes message;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::size_t size_up_to(std::size_t most) {
    return std::min<std::size_t>(most, 1 + below(std::size_t{8} << below(17)));
  }
  Bytes draw_bytes(std::size_t length) {
    Bytes bytes(length);
    std::ranges::generate(bytes, [value = random_()]() mutable {
      return static_cast<std::uint8_t>((value = value * 6364136223846793005U + 1) >> 56U);
    });
    return bytes;
  }
  Range draw_range(std::size_t connection) {
    const std::size_t length = size_up_to(area_bytes);
    return {connection * area_bytes + below(area_bytes - length + 1), length};
  }
  static Bytes part_of(const Bytes& all, Range range) {
    return {&all[range.offset], &all[range.offset] + range.length};
  }
  void fence() const { require(ucp_worker_fence(pair_.near)); }

  void put(std::size_t index, Range range) {
    pair_.start([&](Operation& operation, auto* how) {
      operation.bytes = draw_bytes(range.length);
      std::ranges::copy(operation.bytes, &model_[range.offset]);
      // The buffer is the caller's again.
      operation.check = [&operation] { std::ranges::fill(operation.bytes, 0); };
      return ucp_put_nbx(connections_[index]->endpoint, operation.bytes.data(), range.length,
                         pair_.address_of(range.offset), connections_[index]->key, how);
    });
  }

  void get(std::size_t index, Range range) {
    pair_.start([&](Operation& operation, auto* how) {
      operation.bytes.resize(range.length);
      operation.check = [&operation, wanted = part_of(model_, range)] {
        expect(operation.bytes == wanted, "a get sees what was put before its fence");
      };
      return ucp_get_nbx(connections_[index]->endpoint, operation.bytes.data(), range.length,
                         pair_.address_of(range.offset), connections_[index]->key, how);
    });
  }

  void send_tagged(std::size_t index) {
    const Bytes sent = draw_bytes(size_up_to(area_bytes));
    const ucp_tag_t tag = next_number_++;
    pair_.start([&](Operation& operation, auto* how) {
      operation.bytes = sent;
      return ucp_tag_send_nbx(connections_[index]->endpoint, operation.bytes.data(), sent.size(),
                              tag, how);
    });
    pair_.start([&](Operation& operation, ucp_request_param_t* how) {
      operation.bytes.resize(sent.size());
      operation.check = [&operation, sent] {
        expect(operation.bytes == sent, "a tagged message is whole");
      };
      how->cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t*,
                        void* self) { Pair::report(request, status, self); };
      return ucp_tag_recv_nbx(pair_.far, operation.bytes.data(), sent.size(), tag, ~ucp_tag_t{0},
                              how);
    });
  }

  void announce(std::size_t index, Range range) {
    const auto& [number, promise] =
        *awaited_messages_
             .emplace(next_number_++,
                      Promise{range, part_of(model_, range), draw_bytes(size_up_to(4000))})
             .first;
    pair_.start([&, &key = number, &message = promise.message](Operation& operation,
                                                               ucp_request_param_t* how) {
      operation.bytes = message;
      operation.bytes.resize(message.size() + sizeof key);
      std::memcpy(&operation.bytes[message.size()], &key, sizeof key);
      how->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      how->flags = UCP_AM_SEND_FLAG_EAGER;
      return ucp_am_send_nbx(connections_[index]->endpoint, 0, &operation.bytes[message.size()],
                             sizeof key, operation.bytes.data(), message.size(), how);
    });
  }

  static ucs_status_t on_message(void* its_trial, const void* header, std::size_t /*header_bytes*/,
                                 void* data, std::size_t length,
                                 const ucp_am_recv_param_t* /*how*/) {
    Trial& self = *static_cast<Trial*>(its_trial);
    std::uint64_t number = 0;
    std::memcpy(&number, header, sizeof number);
    const auto entry = self.awaited_messages_.extract(number);
    const bool is_right =
        entry && part_of(self.pair_.remote, entry.mapped().range) == entry.mapped().in_memory &&
        std::ranges::equal(std::span(static_cast<std::uint8_t*>(data), length),
                           entry.mapped().message);
    self.wrong_messages_ += static_cast<int>(!is_right);
    return UCS_OK;
  }

  void add_to_word(std::size_t index, std::size_t offset) {
    pair_.start([&](Operation& operation, ucp_request_param_t* how) {
      const std::uint64_t addend = random_();
      std::uint64_t word = 0;
      std::memcpy(&word, &model_[offset], sizeof word);
      operation.bytes.resize(2 * sizeof word);
      std::memcpy(&operation.bytes[sizeof word], &addend, sizeof word);
      operation.check = [&operation, word] {
        expect(std::memcmp(operation.bytes.data(), &word, sizeof word) == 0,
               "an atomic sees what was put before its fence");
      };
      word += addend;
      std::memcpy(&model_[offset], &word, sizeof word);
      how->op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
      how->datatype = ucp_dt_make_contig(sizeof word);
      how->reply_buffer = operation.bytes.data();
      return ucp_atomic_op_nbx(connections_[index]->endpoint, UCP_ATOMIC_OP_ADD,
                               &operation.bytes[sizeof word], 1, pair_.address_of(offset),
                               connections_[index]->key, how);
    });
  }

  // More requests than a send queue holds.
  void put_many(std::size_t index) {
    const std::size_t length = 1 + below(area_bytes / 300);
    for (std::size_t count = 0; count < 300; ++count)
      put(index, {index * area_bytes + count * length, length});
  }

  // Puts, and then something that must not pass them. An area has one exchange in a round.
  void add_exchange(std::size_t index) {
    for (std::size_t polls = below(4); polls > 0; --polls) pair_.progress();
    if (std::exchange(is_used_[index], true)) return send_tagged(index);
    if (below(6) == 0) {
      put_many(index);
      fence();
    }
    const Range range = draw_range(index);
    put(index, range);
    const std::size_t sequel = below(index == 0 ? 5 : 4);
    if (sequel != 0) fence();
    const std::size_t end = range.offset + range.length;
    if (sequel == 1) return get(index, range);
    if (sequel == 2) return announce(index, range);
    if (sequel == 3) return put(index, {end - 1, 1});
    if (sequel == 4) return add_to_word(index, (end - 1) / 8 * 8);
    pair_.start([&](Operation& flush, auto* how) {
      flush.check = [this, range] {
        expect(part_of(pair_.remote, range) == part_of(model_, range), "a flushed put has landed");
      };
      return ucp_ep_flush_nbx(connections_[index]->endpoint, how);
    });
  }

  void fill_area(std::size_t index) {
    for (std::size_t part = 0; part < 4; ++part)
      put(index, {index * area_bytes + part * area_bytes / 4, area_bytes / 4});
  }

  // How much of the last two's work gets through is luck, but each request ends once.
  void end_connections() {
    fill_area(0);
    std::cout << ", closed with " << pair_.close(*connections_[0], false) << " failures";
    expect(pair_.remote == model_, "closing has flushed");

    fill_area(1);
    pair_.close(*connections_[1], true);

    fill_area(2);
    for (std::size_t polls = below(20); polls > 0; --polls) pair_.progress();
    ucp_worker_destroy(std::exchange(pair_.far, nullptr));
    const Operation& late =
        (put(2, {2 * area_bytes, area_bytes}), pair_.start([&](Operation&, auto* how) {
          return ucp_ep_flush_nbx(connections_[2]->endpoint, how);
        }));
    pair_.await([&] { return late.completions > 0 && connections_[2]->failures > 0; });
    std::cout << ", a dead peer " << (pair_.close(*connections_[2], true) > 0 ? "fails" : "takes")
              << " requests, with " << connections_[2]->failures << " report" << std::endl;
  }

  const std::uint64_t seed_;
  std::mt19937_64 random_;
  Pair pair_;
  Bytes model_;
  std::vector<Pair::Connection*> connections_;
  std::array<bool, connection_count> is_used_{};
  std::uint64_t next_number_ = 1;
  std::map<std::uint64_t, Promise> awaited_messages_;
  int wrong_messages_ = 0;
};

// Says whether each of a few puts has landed while the job made no progress.
void stay_absent(std::chrono::milliseconds absence) {
  Pair pair(std::size_t{32} << 20U, false);
  Pair::Connection& connection = pair.connect(false);
  for (std::uint8_t value = 1; value <= 2; ++value) {
    const Bytes sent(pair.remote.size(), value);
    pair.start([&](Operation&, auto* how) {
      return ucp_put_nbx(connection.endpoint, sent.data(), sent.size(), pair.address_of(0),
                         connection.key, how);
    });
    std::this_thread::sleep_for(absence);
    std::cout << (pair.remote == sent ? "landed" : "waited") << std::endl;
    expect(pair.finish() == 0 && pair.remote == sent, "it lands in the end");
  }
  pair.close(connection, false);
}

}  // namespace
}  // namespace ucx_test

extern "C" int run_job(int argc, char** argv) try {
  using namespace ucx_test;
  expect(argc == 3, "there are two arguments");
  // A strong fence is a flush, and waits for the other worker, which then gets no progress.
  setenv("UCX_FENCE_MODE", "weak", 1);
  const std::uint64_t number = std::stoul(argv[2]);
  if (argv[1] == std::string_view("absent")) {
    stay_absent(std::chrono::milliseconds(number));
    return 0;
  }
  for (std::uint64_t seed = std::stoul(argv[1]), left = number; left > 0; --left)
    Trial(seed++).run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

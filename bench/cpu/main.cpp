// usage: cpu-costs OPERATION [QP_COUNT]
// Repeats one verbs operation on the emulated NIC and prints its median time in ns and how often
// it ran. Under callgrind, only measured() is to be counted.
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>
#include <utility>

#include "perf_shim/backend/mlx5/gate.hpp"
#include "perf_shim/backend/mlx5/yield_pacer.hpp"
#include "perf_shim/base/clock.hpp"
#include "tool/rig/rig.hpp"

namespace {

using namespace std::chrono_literals;

constexpr int batch = 64;
constexpr int rounds = 200;

template <class Operation>
[[gnu::noinline]] void measured(Operation& operation) {
  for (int index = 0; index < batch; ++index) operation(index);
}

class Bench {
 public:
  explicit Bench(std::size_t qp_count) {
    while (connections_.size() < qp_count) {
      connections_.emplace_back(
          host_, cq_.get(), host_, cq_.get(),
          rig::QpOptions{.depth = qp_count > 1 ? 64U : 1024U, .sges = 1, .receives = 1});
    }
  }

  void post(std::size_t length, std::size_t chain) {
    ibv_sge sge = buffer_.sge(0, length);
    std::vector wrs(chain, write(sge));
    for (std::size_t index = 1; index < chain; ++index) wrs[index - 1].next = &wrs[index];
    ibv_qp* qp = connections_.back().near.get();
    ibv_send_wr* bad_wr = nullptr;
    repeat([] {},
           [&](int index) {
             wrs.back().send_flags = index == batch - 1 ? IBV_SEND_SIGNALED : 0;
             ibv_post_send(qp, wrs.data(), &bad_wr);
           },
           [&] { rig::collect(cq_.get(), 1); });
  }

  void build() {
    const rig::Connection connection(host_, cq_.get(), host_, cq_.get(),
                                     {.depth = 1024, .sges = 1, .has_builders = true});
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(connection.near.get());
    const ibv_sge sge = buffer_.sge(0, 16);
    repeat([] {},
           [&](int index) {
             ibv_wr_start(qp);
             qp->wr_flags = index == batch - 1 ? IBV_SEND_SIGNALED : 0;
             ibv_wr_rdma_write(qp, buffer_.region->rkey, sge.addr + 4096);
             ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
             ibv_wr_complete(qp);
           },
           [&] { rig::collect(cq_.get(), 1); });
  }

  void poll_empty() {
    ibv_wc wc{};
    repeat([] {}, [&](int) { ibv_poll_cq(cq_.get(), 1, &wc); }, [] {});
  }

  void poll_one() {
    ibv_sge sge = buffer_.sge(0, 16);
    ibv_send_wr wr = write(sge);
    wr.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad_wr = nullptr;
    ibv_wc wc{};
    std::size_t outstanding = 0;
    const auto post_all = [&] {
      for (; outstanding < batch; ++outstanding)
        ibv_post_send(connections_[0].near.get(), &wr, &bad_wr);
      std::this_thread::sleep_for(2ms);
    };
    repeat(
        post_all,
        [&](int) { outstanding -= static_cast<std::size_t>(ibv_poll_cq(cq_.get(), 1, &wc)); },
        [&] { rig::collect(cq_.get(), std::exchange(outstanding, 0)); });
  }

  // With a 4 KiB chunk, each completion makes room for one more piece. Prints how many there were.
  void stream() {
    constexpr std::size_t length = 1U << 26U;
    const rig::Buffer large(host_, length);
    ibv_sge sge = large.sge(0, length);
    ibv_send_wr wr = write(sge);
    wr.wr.rdma = {large.address(), large.region->rkey};
    wr.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad_wr = nullptr;
    ibv_post_send(connections_[0].near.get(), &wr, &bad_wr);
    for (ibv_wc wc{}; ibv_poll_cq(cq_.get(), 1, &wc) == 0;) {
    }
    std::cout << "0 " << length / 4096 << '\n';
  }

  // One post that a shim with a 256 B chunk cuts into pieces, or the same as a chain.
  void split(bool by_hand, std::size_t pieces) {
    constexpr std::size_t piece_bytes = 256;

    ibv_sge sge = buffer_.sge(0, by_hand ? piece_bytes : piece_bytes * pieces);
    std::vector wrs(by_hand ? pieces : 1, write(sge));
    for (std::size_t index = 1; index < wrs.size(); ++index) wrs[index - 1].next = &wrs[index];
    wrs.back().send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad_wr = nullptr;
    repeat([] {},
           [&](int index) {
             if (index == 0) ibv_post_send(connections_[0].near.get(), wrs.data(), &bad_wr);
           },
           [&] { rig::collect(cq_.get(), 1); }, 1);
  }

  void post_waits() const {
    namespace mlx5 = perf_shim::mlx5;
    const mlx5::PrivateCq silent(host_.context.get());
    mlx5::Loopback queue(host_.pd.get(), 0, 8000);
    const auto wqe = mlx5::wait_wqe(queue.number(), silent.number(), mlx5::already_arrived, 0);
    int left = 8000 / batch;
    repeat([] {},
           [&](int index) {
             if (index == 0) queue.post(wqe, batch);
           },
           [] {}, batch, left - 20);
  }

  void post_timers(std::uint32_t ticks) const {
    namespace mlx5 = perf_shim::mlx5;
    mlx5::Gate timer(host_.pd.get(), 0, mlx5::Yield::ticks_per_timer);
    const mlx5::Loopback queue(host_.pd.get(), 0, 8000);
    const mlx5::RawPoster poster(queue.qp());
    repeat([] {}, [&](int) { poster.post(timer.timer_for(queue.number(), ticks, 0), 0); },
           [&] {
             rig::require(perf_shim::wait_until([&] { return timer.is_usable(); },
                                                std::chrono::nanoseconds(1min).count()),
                          "a timer hangs");
           },
           batch, 40);
  }

 private:
  [[nodiscard]] ibv_send_wr write(ibv_sge& sge) const {
    return {.sg_list = &sge,
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_WRITE,
            .wr = {.rdma = {(buffer_.address() + 4095) / 4096 * 4096, buffer_.region->rkey}}};
  }

  template <class Before, class Operation, class After>
  static void repeat(Before before, Operation operation, After after, int units = batch,
                     int count = rounds) {
    std::vector<double> times_ns;
    for (int round = -10; round < count; ++round) {
      before();
      const auto start = std::chrono::steady_clock::now();
      if (round >= 0) {
        measured(operation);
      } else {
        for (int index = 0; index < batch; ++index) operation(index);
      }
      times_ns.push_back(static_cast<double>((std::chrono::steady_clock::now() - start) / 1ns) /
                         units);
      after();
    }
    std::ranges::sort(times_ns);
    std::cout << times_ns[times_ns.size() / 2] << ' ' << count * units << '\n';
  }

  rig::Host host_{rig::Side::near};
  rig::Buffer buffer_{host_, 65536};
  rig::Owned<ibv_cq> cq_ = host_.make_cq(1024);
  std::vector<rig::Connection> connections_;
};

double cpu_ns() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) * 1e9 + static_cast<double>(used.tv_nsec);
}

// The process's CPU time for each of `count` sleeps.
void measure_sleeps(int count, timespec duration) {
  const double start_ns = cpu_ns();
  for (int sleep = 0; sleep < count; ++sleep) ppoll(nullptr, 0, &duration, nullptr);
  std::cout << (cpu_ns() - start_ns) / count << ' ' << count << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& operation = arguments.at(0);
  Bench bench(arguments.size() > 1 ? std::stoul(arguments[1]) : 1);
  if (operation == "post") bench.post(16, 1);
  if (operation == "post-chain-of-9") bench.post(16, 9);
  if (operation == "poll-empty") bench.poll_empty();
  if (operation == "poll-one") bench.poll_one();
  if (operation == "stream") bench.stream();
  if (operation.starts_with("split-")) {
    bench.split(operation.ends_with("-by-hand"),
                std::stoul(operation.substr(operation.find('-') + 1)));
  }
  if (operation == "build") bench.build();
  if (operation == "wait") bench.post_waits();
  if (operation.starts_with("timer-"))
    bench.post_timers(static_cast<std::uint32_t>(std::stoul(operation.substr(6))));
  if (operation == "sleep") measure_sleeps(5000, {.tv_nsec = 20'000});
  if (operation == "idle") measure_sleeps(5, {.tv_sec = 1});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

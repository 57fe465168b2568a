#include "perf_shim/base/biased_lock.hpp"

#include <mutex>
#include <thread>

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

struct Counter {
  // Returns whether it needed no lock.
  bool increment() {
    if (tag.enter_if_vacant(this, &Visitor::call)) {
      add();
      Visitor::leave(this_visitor->call);
      return true;
    }
    const std::lock_guard guard(lock);
    add();
    lock.favour_caller();
    return false;
  }

  void add() {
    const int before = value.load(std::memory_order_relaxed);
    if (before % 64 == 0) std::this_thread::yield();
    value.store(before + 1, std::memory_order_relaxed);
  }

  Tag tag;
  BiasedLock lock{tag, this};
  std::atomic<int> value{0};
};

}  // namespace

TEST_CASE("a thread that has a lock to itself takes it once, also after another set it up") {
  BiasedLock::prepare_process();
  Counter counter;
  std::thread([&] { counter.increment(); }).join();
  CHECK_FALSE(counter.increment());
  CHECK(counter.increment());
}

TEST_CASE("the favourite and the holder of a biased lock exclude each other") {
  BiasedLock::prepare_process();
  constexpr int increments = 500;
  for (int round = 0; round < 40; ++round) {
    Counter counter;
    const auto work = [&] {
      for (int left = increments; left > 0; --left) counter.increment();
    };
    { const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work)}; }
    REQUIRE(counter.value == 3 * increments);
  }
}

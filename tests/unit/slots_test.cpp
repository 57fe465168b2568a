#include "perf_shim/queue/slots.hpp"

#include <deque>
#include <random>

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

void take(Slots& slots, bool is_signalled, std::uint64_t length_kib = 0) {
  slots.take(slots.tail().posted + Slots::step_of(length_kib * 1024), is_signalled);
}

}  // namespace

TEST_CASE("a completion frees the slots up to its request, and no more") {
  std::mt19937 random(GENERATE(range(0U, 20U)));
  const auto depth = static_cast<std::uint32_t>(1 + random() % 40);
  Slots slots(depth);
  std::deque<std::pair<bool, std::uint32_t>> requests;  // whether signalled, and KiB
  const auto is_signalled = [](const auto& request) { return request.first; };
  for (int step = 0; step < 2000; ++step) {
    if (requests.size() < depth && random() % 3 != 0) {
      requests.emplace_back(requests.size() + 1 == depth || random() % 4 == 0, random() % 100);
      take(slots, requests.back().first, requests.back().second);
    } else if (const auto oldest = std::ranges::find_if(requests, is_signalled);
               oldest != requests.end()) {
      requests.erase(requests.begin(), oldest + 1);
      slots.free_to_next_mark();
    }
    std::uint64_t bytes = 0;
    for (const auto& request : requests) bytes += request.second * 1024UL;
    REQUIRE(slots.room() == depth - requests.size());
    REQUIRE(slots.outstanding_large_bytes() == bytes);
  }
}

TEST_CASE("an error frees every slot, and a late completion frees none twice") {
  Slots slots(4);
  for (int request = 0; request < 4; ++request) take(slots, true);
  slots.fail();
  take(slots, false);
  slots.free_to_next_mark();
  CHECK(slots.room() == 3);
  CHECK(slots.has_failed());
  slots.clear();
  CHECK(slots.room() == 4);
  CHECK_FALSE(slots.has_failed());
}

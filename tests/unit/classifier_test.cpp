#include "perf_shim/schedule/classifier.hpp"

#include "support/catch.hpp"

using namespace perf_shim;

namespace {

constexpr Traffic nothing{};
constexpr Traffic ping{.small_requests = 1, .small_bytes = 16, .peak_requests = 1};
constexpr Traffic small_stream{.small_requests = 1000, .small_bytes = 16000, .peak_requests = 32};
constexpr Traffic transfer{
    .small_requests = 500, .large_requests = 1, .peak_large_bytes = 1_MiB, .peak_requests = 9};

struct Job {
  // One observation every 200 ms.
  TenantClass after(std::int64_t duration_ns, const Traffic& outbound) {
    for (const std::int64_t end_ns = now_ns + duration_ns; now_ns < end_ns;) {
      classifier.observe({{outbound, nothing}}, now_ns += 200_ms);
    }
    return classifier.tenant_class();
  }

  Classifier classifier{std::nullopt};
  std::int64_t now_ns = 1_s;
};

}  // namespace

TEST_CASE_METHOD(Job, "the class follows the traffic both ways") {
  CHECK(after(1, ping) == TenantClass::latency);
  CHECK(after(1, small_stream) == TenantClass::rate);
  CHECK(after(1, transfer) == TenantClass::bulk);
  CHECK(classifier.is_bulk(Direction::outbound));
  CHECK_FALSE(classifier.is_bulk(Direction::inbound));
  CHECK(after(1_s, ping) == TenantClass::bulk);
  CHECK(after(2_s, ping) == TenantClass::latency);
  CHECK(after(4_s, nothing) == TenantClass::idle);
}

TEST_CASE_METHOD(Job, "one request a second keeps its protection") {
  for (int second = 0; second < 10; ++second) {
    after(1, ping);
    CHECK(after(800_ms, nothing) == TenantClass::latency);
  }
}

TEST_CASE_METHOD(Job, "a bulk job that falls silent never counts as a latency tenant") {
  after(1_s, transfer);
  for (int step = 0; step < 25; ++step) CHECK(after(1, nothing) != TenantClass::latency);
}

TEST_CASE_METHOD(Job, "a request of a few KiB at a time is not bulk") {
  CHECK(after(1, {.large_requests = 99, .peak_large_bytes = 8_KiB, .peak_requests = 1}) ==
        TenantClass::latency);
}

TEST_CASE("a declared class wins") {
  CHECK(Job{Classifier(TenantClass::latency)}.after(1, transfer) == TenantClass::latency);
  CHECK(Job{Classifier(TenantClass::bulk)}.after(1, ping) == TenantClass::bulk);
  CHECK(Job{Classifier(TenantClass::rate)}.after(1, nothing) == TenantClass::idle);
}

TEST_CASE_METHOD(Job, "waiting for a cap keeps a bulk job bulk, and makes no other job so") {
  const bool is_bulk = GENERATE(true, false);
  after(1, is_bulk ? transfer : ping);
  for (int second = 0; second < 10; ++second) {
    classifier.note_capped(Direction::outbound, now_ns);
    CHECK((after(1_s, nothing) == TenantClass::bulk) == is_bulk);
  }
}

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

TEST_CASE("QPs that take turns with one message are not summed, but those that overlap are") {
  const bool overlap = GENERATE(false, true);
  Traffic all;
  for (int qp = 0; qp < 64; ++qp) {
    all.merge({.large_requests = 50,
               .large_bytes = 50 * 16_KiB,
               .peak_large_bytes = 16_KiB,
               .final_large_bytes = overlap || qp == 0 ? 16_KiB : 0,
               .peak_requests = 1});
  }
  CHECK(Job{Classifier(std::nullopt, 12.5)}.after(1, all) ==
        (overlap ? TenantClass::bulk : TenantClass::latency));
}

TEST_CASE("a short burst now and then is a victim's, and one after another is bulk") {
  const auto class_with = [](std::uint64_t bursts, std::uint64_t burst_bytes) {
    Job job{Classifier(std::nullopt, 12.5)};
    job.after(1, nothing);
    return job.after(1, {.large_requests = 8 * bursts,
                         .large_bytes = bursts * burst_bytes,
                         .peak_large_bytes = burst_bytes,
                         .peak_requests = 8});
  };
  CHECK(class_with(200, 64_KiB) == TenantClass::latency);
  CHECK(class_with(25'000, 64_KiB) == TenantClass::bulk);
  CHECK(class_with(1, 1_MiB) == TenantClass::bulk);
}

TEST_CASE("a stream is known by its rate, though none of it is seen in flight") {
  const auto class_with = [](const Traffic& traffic) {
    Job job{Classifier(std::nullopt, 12.5)};
    job.after(1, nothing);
    return job.after(1, traffic);
  };
  CHECK(class_with({.small_requests = 2'000'000, .peak_requests = 1}) == TenantClass::rate);
  CHECK(class_with({.large_requests = 500'000,
                    .large_bytes = 500'000 * 4_KiB,
                    .peak_large_bytes = 4_KiB,
                    .peak_requests = 1}) == TenantClass::bulk);
}

TEST_CASE_METHOD(Job, "a process counts as a reader until its READs have long ended") {
  after(1, ping);
  CHECK_FALSE(classifier.reads());
  classifier.observe({{nothing, ping}}, now_ns);
  after(1_s, ping);
  CHECK(classifier.reads());
  after(Classifier::small_linger_ns, ping);
  CHECK_FALSE(classifier.reads());
}

// Releases share one board, so each must read what the other writes.
#include <fstream>

#include "../support/catch.hpp"
#include "perf_shim/host/record.hpp"

using namespace perf_shim;

namespace {

constexpr std::uint64_t id_of_training = 0xe0ad314cb3451fb7;

Block released_block(const std::string& name) {
  Block bytes{};
  std::ifstream file(RELEASED_DIRECTORY "/0.1.0/board/" + name, std::ios::binary);
  REQUIRE(file.read(reinterpret_cast<char*>(bytes.data()), bytes.size()));
  return bytes;
}

}  // namespace

TEST_CASE("a record of release 0.1.0 is read, and written the same") {
  const Block bytes = released_block("fa0cd44ccad24411-1.e5adc31e75823a95");
  const Record record = decode(bytes).value();
  CHECK(record.tenant == "training");
  CHECK(record.device == "mlx5_0");
  CHECK(record.pid == 24906);
  CHECK(record.mode == Mode::always);
  CHECK(record.presence.tenant_id == id_of_training);
  CHECK(record.presence.tenant_class == TenantClass::bulk);
  CHECK(record.presence.weight == Approx(6));
  CHECK(record.presence.load[Direction::outbound].bytes_per_ns == Approx(0.726856776 / 8));
  CHECK(record.status[Direction::outbound].regime == Regime::protect);
  CHECK(record.status[Direction::outbound].added_delay_ns == 45'289);
  CHECK(record.rate_cap_bytes_per_ns == Approx(1.25));
  CHECK(record.running_qps == 1);
  CHECK(record.paused_qps == 3);
  CHECK(encode(record) == bytes);
}

TEST_CASE("an order of release 0.1.0 is read, and written the same") {
  const Block bytes = released_block("set.e0ad314cb3451fb7.6ea7946f09c2d196");
  const Order order = decode_order(bytes).value();
  CHECK(order.tenant == "training");
  CHECK(order.tenant_id == id_of_training);
  CHECK(order.weight.value() == Approx(6));
  CHECK(order.mode == Mode::always);
  CHECK(encode(order) == bytes);
}

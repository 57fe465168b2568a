// What a process reads of a crowded board, and what it hears of.
#include <sys/resource.h>
#include <unistd.h>

#include "host.hpp"

TEST_CASE_METHOD(Host, "of a crowd, few records are read, but what matters is seen at once") {
  const auto count = [](const Board::View& view, TenantClass wanted) {
    return std::ranges::count(view.records, wanted,
                              [](const Record* each) { return each->presence.tenant_class; });
  };
  Record busy = record;
  busy.presence.load[Direction::outbound].bytes_per_ns = 10;
  put("1-1.busy", encode(busy));
  const auto beat = [&](std::int64_t later_ns) {
    record.written_ns = now_ns + later_ns;
    for (int index = 0; index < 255; ++index) write("1-1." + std::to_string(index), encode(record));
  };
  beat(0);
  reader.acknowledge_changes();
  CHECK(read().records.size() == 256);
  CHECK(read().cost < 20);
  CHECK_FALSE(read().has_changed);

  beat(800_ms);
  CHECK(read(800_ms).records.size() == 255);  // the busy one has died
  record.presence.tenant_class = TenantClass::latency;
  put("1-1.100", encode(record));
  CHECK(reader.acknowledge_changes());
  CHECK(count(read(800_ms), TenantClass::latency) == 1);

  files.erase("1-1.100");  // it is killed
  CHECK(count(read(800_ms), TenantClass::latency) == 1);
  record.presence.tenant_class = TenantClass::bulk;
  record.written_ns = now_ns + 1600_ms;
  for (auto& [name, file] : files) write(name, encode(record));
  CHECK(count(read(1600_ms), TenantClass::latency) == 0);
  CHECK(read(2400_ms).records.empty());
}

TEST_CASE_METHOD(Host, "stray files and dead records cost nothing after the first look") {
  Record dead = record;
  dead.written_ns -= 1_s;
  for (int index = 0; index < 1000; ++index) {
    std::ofstream(directory / ("stray." + std::to_string(index))).close();
    put("1-1." + std::to_string(index), encode(dead));
    files.clear();
  }
  CHECK(read().cost <= 256);
  CHECK(read().cost == 0);
  std::ofstream(directory / "another").close();
  CHECK_FALSE(reader.acknowledge_changes());

  Board newcomer(directory);
  newcomer.publish("1-1", record, true);
  CHECK(reader.acknowledge_changes());
  CHECK(reader.take_news("1-1"));
  const Board::View view = read();
  CHECK(view.records.size() == 1);
  CHECK(view.cost == 1);

  // One that was only stopped is seen as soon as it goes on.
  CHECK(read(1_s).records.empty());
  record.written_ns += 1_s;
  newcomer.publish("1-1", record, false);
  CHECK(read(1_s).records.size() == 1);
}

TEST_CASE_METHOD(Host, "an idle process does not hear of its neighbours, and then catches up") {
  read();
  reader.withdraw("1-1");
  put("1-1.new", encode(record));
  CHECK_FALSE(reader.acknowledge_changes());
  CHECK(read().records.size() == 1);
}

TEST_CASE_METHOD(Host, "without a watch, a process still finds neighbours and orders") {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  Board unwatched(directory);
  setrlimit(RLIMIT_NOFILE, &usual);
  REQUIRE(unwatched.change_descriptor() < 0);
  CHECK(unwatched.read("1-1", own_tenant, now_ns).records.empty());
  put("1-1.new", encode(record));
  put(order_prefix_for(own_tenant) + '1', encode(Order{.tenant_id = own_tenant, .weight = 2}));
  const Board::View view = unwatched.read("1-1", own_tenant, now_ns + Board::heartbeat_ns);
  CHECK(view.records.size() == 1);
  CHECK(view.orders.value().size() == 1);
}

TEST_CASE_METHOD(Host, "a flooded directory hides neither old orders nor new neighbours") {
  put(order_prefix_for(own_tenant) + '1', encode(Order{.tenant_id = own_tenant, .weight = 2}));
  CHECK(read().orders.value().size() == 1);
  for (int count = 0; count < Listing::most_entries + 100; ++count) {
    // Links are quicker to make than files.
    const fs::path first = directory / std::to_string(count / 1000 * 1000);
    if (count % 1000 == 0) {
      std::ofstream{first};
    } else {
      fs::create_hard_link(first, directory / std::to_string(count));
    }
  }
  CHECK(read().orders.value().size() == 1);
  put("1-1.new", encode(record));
  CHECK(read().records.size() == 1);
}

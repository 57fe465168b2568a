#include "perf_shim/host/board.hpp"

#include <poll.h>
#include <sys/stat.h>

#include <cstring>
#include <fstream>

#include "support/catch.hpp"
#include "support/scratch.hpp"

using namespace perf_shim;
namespace fs = std::filesystem;

namespace {

constexpr std::int64_t wall_now_ns = 1000_s;

Record sample() {
  Record record{.presence = {.tenant_id = 5, .weight = 2.5, .tenant_class = TenantClass::bulk},
                .written_ns = wall_now_ns,
                .pid = 77,
                .tenant = "../team"};
  record.presence.load[Direction::inbound] = {true, true, 12.5, 2_us};
  return record;
}

std::vector<const Record*> records_on(Board& board, const std::string& port, std::int64_t at_ns) {
  return board.read(port, 0, at_ns).records;
}

struct TwoBoards {
  [[nodiscard]] bool was_told() const {
    pollfd changes{reader.change_descriptor(), POLLIN, 0};
    return poll(&changes, 1, 0) == 1;
  }

  ScratchDirectory scratch;
  fs::path directory = scratch.path / "board";
  Board writer{directory};
  Board reader{directory};
};

}  // namespace

TEST_CASE("a record of version 1 keeps its layout and its meaning") {
  const auto bytes = encode(sample());
  const auto at = [&](std::size_t offset, auto value) {
    std::memcpy(&value, &bytes.at(offset), sizeof value);
    return value;
  };
  CHECK(at(4, std::uint16_t{}) == 1);
  CHECK(at(6, std::uint8_t{}) == 3);
  CHECK(at(8, std::int64_t{}) == wall_now_ns);
  CHECK(at(24, std::uint32_t{}) == 2500);
  CHECK(at(64, std::uint64_t{}) == 12'500'000'000);
  CHECK(at(144, char{}) == '.');
  CHECK(encode(decode(bytes).value()) == bytes);
}

TEST_CASE("a record's flags keep their bits") {
  constexpr std::size_t flags_offset = 119;
  const unsigned flags = GENERATE(0U, 1U, 2U, 3U);
  Record record = sample();
  record.presence.has_not_asked = (flags & 1U) != 0;
  record.presence.never_reads = (flags & 2U) != 0;
  const auto bytes = encode(record);
  CHECK(std::to_integer<unsigned>(bytes.at(flags_offset)) == flags);
  const Presence read = decode(bytes).value().presence;
  CHECK(read.has_not_asked == record.presence.has_not_asked);
  CHECK(read.never_reads == record.presence.never_reads);
}

TEST_CASE("an annex follows the record, and may be missing or damaged") {
  Record record = sample();
  record.release = "1.2.3";
  record.delay = {83_ms, 2_s, 3_us};
  record.rate_cap_is_locked = true;
  AnnexedBlock bytes = encode_with_annex(record);
  CHECK(std::ranges::equal(std::span(bytes).first(record_bytes), encode(sample())));
  CHECK(decode(bytes).value().delay.most_ns == 2_s);
  CHECK(encode_with_annex(decode(bytes).value()) == bytes);
  CHECK(decode(encode(record)).value().release.empty());
  bytes.at(record_bytes + 30) ^= std::byte{1};
  CHECK(encode_with_annex(decode(bytes).value()) == encode_with_annex(sample()));
}

TEST_CASE("a damaged record is refused, and a wild one is tamed") {
  const auto intact = encode(sample());
  for (std::size_t index = 0; index < intact.size(); ++index) {
    auto damaged = intact;
    damaged.at(index) ^= std::byte{0x10};
    REQUIRE_FALSE(decode(damaged));
    REQUIRE_FALSE(decode(std::span(intact).first(index)));
  }
  Record wild = sample();
  wild.presence.weight = 0;
  wild.presence.load[Direction::outbound].bytes_per_ns = 1e9;
  const Presence tamed = decode(encode(wild)).value().presence;
  CHECK(tamed.weight > 0);
  CHECK(tamed.load[Direction::outbound].bytes_per_ns <= 10'000);
}

TEST_CASE_METHOD(TwoBoards, "a process sees the others on its port, while they are alive") {
  writer.publish("1-1", sample(), true);
  CHECK(records_on(writer, "1-1", wall_now_ns).empty());
  CHECK(records_on(reader, "1-2", wall_now_ns).empty());
  CHECK(records_on(reader, "1-1", wall_now_ns).at(0)->tenant == "../team");
  CHECK(records_on(reader, "1-1", wall_now_ns + 1_s).empty());
  CHECK(records_on(reader, "1-1", wall_now_ns - 1_s).empty());
  writer.withdraw("1-1");
  CHECK(fs::is_empty(directory));
}

TEST_CASE_METHOD(TwoBoards, "only an urgent change wakes the neighbours") {
  writer.publish("1-1", sample(), false);
  CHECK(was_told());  // the first record always is
  reader.acknowledge_changes();
  writer.publish("1-1", sample(), false);
  CHECK_FALSE(was_told());
  writer.publish("1-1", sample(), true);
  CHECK(was_told());
}

TEST_CASE_METHOD(TwoBoards, "what is not a record is passed over") {
  writer.publish("1-1", sample(), true);
  fs::create_symlink(fs::directory_iterator(directory)->path(), directory / "1-1.link");
  REQUIRE(mkfifo((directory / "1-1.fifo").c_str(), 0600) == 0);
  fs::create_directory(directory / "1-1.directory");
  std::ofstream(directory / "1-1.text") << std::string(300, 'x');
  CHECK(records_on(reader, "1-1", wall_now_ns).size() == 1);
}

TEST_CASE_METHOD(TwoBoards, "a deleted board comes back, open to all users") {
  writer.publish("1-1", sample(), true);
  fs::remove_all(directory);
  CHECK(records_on(reader, "1-1", wall_now_ns).empty());
  writer.publish("1-1", sample(), false);
  CHECK(records_on(reader, "1-1", wall_now_ns).size() == 1);
  CHECK(fs::status(directory).permissions() == (fs::perms::all | fs::perms::sticky_bit));
}

TEST_CASE_METHOD(TwoBoards, "the record of a process that died is cleared away in time") {
  writer.publish("1-1", sample(), true);
  records_on(reader, "1-1", wall_now_ns + 2_s);
  CHECK_FALSE(fs::is_empty(directory));
  records_on(reader, "1-1", wall_now_ns + 10_s);
  CHECK(fs::is_empty(directory));
}

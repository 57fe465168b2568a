#include "port_watch.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "actions.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/config/ini.hpp"
#include "perf_shim/host/board.hpp"

namespace perf_shim::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Balance::Reading, time_ns, counted_bytes, deposited_bytes,
                                   undeposited_bytes, uncounted_bytes_per_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Balance, last, doubtful_bytes, unseen_bytes)

namespace {

constexpr std::int64_t first_window_ns = 500_ms;
// The headers of pieces, acknowledgements and repeats are on the wire but not on the board.
constexpr double overhead_part = 0.05;

Balance::Reading reading_of(const Survey& host, const PhysicalPort& port, Direction direction,
                            std::int64_t wall_now_ns) {
  Balance::Reading reading{wall_now_ns, static_cast<double>((*port.counted_bytes)[direction])};
  for (const auto& [key, totals] : host.totals) {
    if (key.first == port.key)
      reading.deposited_bytes += static_cast<double>(totals.wire_bytes[direction]);
  }
  for (const auto& [key, owner, record] : host.processes) {
    if (key != port.key) continue;
    const double bytes_per_ns = record.presence.load[direction].bytes_per_ns;
    if (record.release.empty()) {
      reading.uncounted_bytes_per_ns += bytes_per_ns;
    } else {
      reading.undeposited_bytes +=
          bytes_per_ns * static_cast<double>(wall_now_ns - record.written_ns);
    }
  }
  return reading;
}

}  // namespace

PortLoad::Flow Balance::advance(const Reading& now) {
  const Reading before = std::exchange(last, now);
  const auto elapsed_ns = static_cast<double>(now.time_ns - before.time_ns);
  const double counted = now.counted_bytes - before.counted_bytes;
  const double deposited = now.deposited_bytes - before.deposited_bytes;
  // Either count may have been reset.
  if (before.time_ns == 0 || elapsed_ns <= 0 || counted < 0 || deposited < 0) {
    doubtful_bytes = 0;
    return {.bytes = now.counted_bytes, .unseen_bytes = unseen_bytes};
  }
  const double seen =
      deposited + now.undeposited_bytes - before.undeposited_bytes +
      elapsed_ns * std::max(now.uncounted_bytes_per_ns, before.uncounted_bytes_per_ns);
  const double excess = counted - (1 + overhead_part) * seen;

  // The board is up to a heartbeat late, so only what two readings in a row miss is counted. Nor
  // may what it has too much, such as loopback traffic, hide more than that for later.
  const double confirmed = std::max(std::min(doubtful_bytes, doubtful_bytes + excess), 0.0);
  const double most_credit = std::max(counted, seen) / elapsed_ns * Board::heartbeat_ns;
  unseen_bytes += confirmed;
  doubtful_bytes = std::max(doubtful_bytes + excess - confirmed, -most_credit);
  return {.bytes_per_ns = counted / elapsed_ns,
          .unseen_bytes_per_ns = excess > 0 ? std::min(counted - seen, counted) / elapsed_ns : 0,
          .bytes = now.counted_bytes,
          .unseen_bytes = unseen_bytes};
}

Survey PortWatch::read() {
  Survey host = survey(directory_);
  for (PhysicalPort& port : read_ports()) {
    const std::int64_t wall_now_ns = wall_clock_ns();
    PortLoad& load = host.ports.emplace_back(PortLoad{std::move(port)});
    if (!load.port.counted_bytes) continue;
    for (const Direction direction : directions) {
      load.flows[direction] =
          balances_[load.port.key + ' ' + std::string(name_of(direction))].advance(
              reading_of(host, load.port, direction, wall_now_ns));
    }
  }
  return host;
}

Survey PortWatch::look() {
  Survey host = read();
  const auto has_counters = [](const PortLoad& load) {
    return load.port.counted_bytes.has_value();
  };
  if (!std::exchange(has_looked_, true) && std::ranges::any_of(host.ports, has_counters)) {
    sleep_for(first_window_ns);
    host = read();
  }
  if (host.ports.empty()) return host;
  for (const Stranger& stranger : find_strangers(directory_)) {
    for (PortLoad& load : host.ports) {
      if (std::ranges::count(load.port.device_files, stranger.device_file) > 0)
        load.strangers.push_back(stranger);
    }
  }
  return host;
}

std::string PortWatch::state_name() const {
  return directory_ + '/' + std::string(totals_folder) + "/unseen." + std::to_string(geteuid());
}

void PortWatch::load() try {
  struct stat status {};
  if (lstat(state_name().c_str(), &status) != 0 || status.st_uid != geteuid()) return;
  balances_ = nlohmann::json::parse(read_small_file(state_name(), Pipes::refused))
                  .get<decltype(balances_)>();
} catch (const std::exception&) {
  return;  // as after a reboot, which Prometheus expects of a counter
}

void PortWatch::save() const try {
  const std::filesystem::path folder = std::filesystem::path(state_name()).parent_path();
  // Whoever makes the board can delete root's orders.
  if (balances_.empty() || (geteuid() == root_uid && !Board::create(directory_))) return;
  if (Board::create(folder) && !is_symlink(folder))
    replace_file(state_name(), nlohmann::json(balances_).dump());
} catch (const std::runtime_error&) {
  return;
}

}  // namespace perf_shim::cli

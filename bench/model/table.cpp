#include "table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace perf_shim::ab {
namespace {

std::string target_text(const Reading& reading) {
  const bool has_least = std::isfinite(reading.least);
  const bool has_most = std::isfinite(reading.most);
  if (has_least && has_most) return fmt::format(" [{:g} to {:g}]", reading.least, reading.most);
  if (has_least) return fmt::format(" [>= {:g}]", reading.least);
  return has_most ? fmt::format(" [<= {:g}]", reading.most) : "";
}

std::string range_text(const Reading& lowest, const Reading& highest) {
  const std::string low = fmt::format("{:.{}f}", lowest.value, lowest.decimals);
  const std::string high = fmt::format("{:.{}f}", highest.value, lowest.decimals);
  return fmt::format("{} {}{}{}", lowest.label, low == high ? low : low + " to " + high,
                     lowest.unit, target_text(lowest));
}

}  // namespace

void Table::begin_seed(std::uint64_t seed) {
  seed_ = seed;
  next_row_ = 0;
}

void Table::row(const std::string& name, const std::vector<Reading>& readings,
                const std::string& objection) {
  if (next_row_ == rows_.size()) rows_.push_back({name, readings, readings});
  Row& merged = rows_[next_row_++];
  bool is_met = objection.empty();
  for (std::size_t index = 0; index < readings.size(); ++index) {
    const Reading& reading = readings[index];
    merged.lowest.at(index).value = std::min(merged.lowest.at(index).value, reading.value);
    merged.highest.at(index).value = std::max(merged.highest.at(index).value, reading.value);
    is_met &= reading.value >= reading.least && reading.value <= reading.most;
  }
  if (!is_met) merged.missed_seeds += fmt::format(" {}", seed_);
  if (!objection.empty()) merged.objection = ": " + objection;
}

int Table::print() const {
  int missed = 0;
  for (const Row& merged : rows_) {
    std::string text;
    for (std::size_t index = 0; index < merged.lowest.size(); ++index)
      text += (index > 0 ? ", " : "") + range_text(merged.lowest[index], merged.highest[index]);
    if (!merged.missed_seeds.empty()) {
      text += "  MISSED on seed" + merged.missed_seeds + merged.objection;
      ++missed;
    }
    fmt::print("  {:<44} {}\n", merged.name, text);
  }
  std::fflush(stdout);
  return missed;
}

}  // namespace perf_shim::ab

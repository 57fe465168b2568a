// What top, metrics and set do, apart from their command lines. Each throws on failure.
#pragma once

#include <optional>
#include <ostream>
#include <string>

#include "survey.hpp"

namespace perf_shim::cli {

void print_top(std::ostream& out, const Survey& host);
void print_top_json(std::ostream& out, const Survey& host);

std::string metrics_text(const Survey& host);

struct Change {
  std::optional<std::string> tenant;  // a name or an ID; none: the whole host
  std::optional<double> weight;
  std::optional<Mode> mode;
  std::optional<double> rate_cap_bytes_per_ns;  // zero: no cap
  bool resets = false;                          // withdraws the earlier orders
};

// Returns when the processes have obeyed.
void make_change(std::ostream& out, const std::string& directory, const Change& change);

// A reader sees the old content or the new, never a part. Any user may read the file.
void replace_file(const std::string& path, std::string_view content);

}  // namespace perf_shim::cli

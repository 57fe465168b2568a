// The syntax of a scenario file: sections of keys and values.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace perf_shim::cli {

struct IniPlace {
  std::string file;
  std::size_t line = 1;

  // Throws "FILE:LINE: PROBLEM".
  [[noreturn]] void fail(const std::string& problem) const;
};

struct IniEntry {
  IniPlace place;
  std::string key;  // in lower case, with "_" between words
  std::string value;
};

struct IniSection {
  IniPlace place;
  std::string heading;
  std::vector<IniEntry> entries;
};

// The first section has no heading, and holds what comes before any.
std::vector<IniSection> parse_ini(std::string_view text, const std::string& file);

std::string_view without_quotes(std::string_view text);

// For a message: in quotes, printable and not too long.
std::string cited(std::string_view text);

}  // namespace perf_shim::cli

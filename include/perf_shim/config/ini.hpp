// The syntax of configuration and scenario files: sections of keys and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "perf_shim/config/values.hpp"

namespace perf_shim {

struct IniPlace {
  std::string file;
  std::size_t line = 1;

  [[nodiscard]] std::string text() const { return file + ':' + std::to_string(line); }
};

struct IniEntry {
  IniPlace place;
  std::string key;  // as normal_key() gives it
  std::string value;
};

struct IniSection {
  IniPlace place;
  std::string kind;  // the heading's first word, in lower case
  std::string name;  // the rest
  std::vector<IniEntry> entries;
};

// The first section has no heading, and holds what comes before any. A wrong line is left out, and
// so is all that follows a wrong heading.
std::vector<IniSection> parse_ini(std::string_view text, const std::string& file,
                                  Problems& problems);

// In lower case, with "_" between words.
std::string normal_key(std::string_view text);

enum class Pipes : std::uint8_t { refused, awaited };

// Throws std::system_error if it cannot be read, and std::runtime_error if it is over 1 MiB or of
// the wrong type.
std::string read_small_file(const std::string& path, Pipes pipes);

}  // namespace perf_shim

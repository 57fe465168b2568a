#include "perf_shim/config/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "perf_shim/base/units.hpp"

namespace perf_shim {
namespace {

struct Unit {
  std::initializer_list<std::string_view> spellings;
  double scale;
};

std::optional<double> parse_scaled(std::string_view text, std::initializer_list<Unit> units) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || !std::isfinite(number) || number < 0) return std::nullopt;
  const std::string name = lower_case(trimmed({end, text.end()}));
  for (const auto& [spellings, scale] : units) {
    if (std::ranges::count(spellings, name) > 0) return number * scale;
  }
  return std::nullopt;
}

std::optional<double> if_whole(std::optional<double> number) {
  return number && *number == std::floor(*number) ? number : std::nullopt;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view without_quotes(std::string_view text) {
  text = trimmed(text);
  const bool has_quotes =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return has_quotes ? trimmed(text.substr(1, text.size() - 2)) : text;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (auto at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::string_view take_item(std::string_view& text, char divider) {
  const std::string_view item = text.substr(0, text.find(divider));
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  return item;
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = without_quotes(take_item(text, ','));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

std::vector<std::string> split_words(std::string_view text) {
  return split_list(replaced(text, " ", ","));
}

std::optional<double> parse_number(std::string_view text) {
  return parse_scaled(text, {{{""}, 1}});
}

std::optional<double> parse_whole(std::string_view text) { return if_whole(parse_number(text)); }

std::optional<double> parse_bytes(std::string_view text) {
  return if_whole(parse_scaled(text, {{{"", "b", "byte", "bytes"}, 1},
                                      {{"k", "kb", "kib"}, 1_KiB},
                                      {{"m", "mb", "mib"}, 1_MiB},
                                      {{"g", "gb", "gib"}, 1_GiB}}));
}

std::optional<double> parse_ns(std::string_view text) {
  if (parse_number(text) == 0.0) return 0;
  const auto duration_ns = parse_scaled(text, {{{"ns"}, 1},
                                               {{"us", "\u00b5s", "\u03bcs", "usec"}, 1_us},
                                               {{"ms", "msec"}, 1_ms},
                                               {{"s", "sec"}, 1_s},
                                               {{"m", "min"}, 60_s},
                                               {{"h"}, 3600_s},
                                               {{"d"}, 86400_s}});
  return duration_ns ? std::optional(std::round(*duration_ns)) : std::nullopt;
}

std::optional<double> parse_bytes_per_ns(std::string_view text) {
  text = trimmed(text);
  const auto strip = [&text](std::string_view suffix) {
    const bool has_suffix = lower_case(text).ends_with(suffix);
    if (has_suffix) text.remove_suffix(suffix.size());
    return has_suffix;
  };
  // Only "Gb/s" and "GB/s" differ by letter case. "GBPS" is in bits, and "GBps" in bytes.
  const bool has_capital_b = text.ends_with("Bps") || text.ends_with("B/s") ||
                             text.ends_with("B/S") || text.ends_with("B/sec");
  const bool is_per_second = strip("/s") || strip("/sec") || strip("ps");
  double bits = 1;
  if (strip("bytes") || strip("byte")) {
    bits = 8;
  } else if (!strip("bits") && !strip("bit")) {
    if (!is_per_second || !strip("b")) return std::nullopt;
    if (has_capital_b) bits = 8;
  }
  const auto count = parse_scaled(text, {{{""}, 1},
                                         {{"k"}, 1e3},
                                         {{"m"}, 1e6},
                                         {{"g"}, 1e9},
                                         {{"t"}, 1e12},
                                         {{"ki"}, 1_KiB},
                                         {{"mi"}, 1_MiB},
                                         {{"gi"}, 1_GiB}});
  return count ? std::optional(*count * bits / 8 / 1_s) : std::nullopt;
}

std::optional<bool> parse_yes_no(std::string_view text) {
  const std::string word = lower_case(trimmed(text));
  if (word == "yes" || word == "y" || word == "true" || word == "on" || word == "1") return true;
  if (word == "no" || word == "n" || word == "false" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace perf_shim

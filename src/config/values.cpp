#include "perf_shim/config/values.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>

#include "perf_shim/base/units.hpp"

namespace perf_shim {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};

std::optional<double> parse_scaled(std::string_view text, std::initializer_list<Unit> units) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || !std::isfinite(number) || number < 0) return std::nullopt;
  const std::string name = lower_case(trimmed({end, text.end()}));
  const auto* unit = std::ranges::find(units, name, &Unit::name);
  if (unit == units.end()) return std::nullopt;
  return number * unit->scale;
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

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find(','));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
    if (!without_quotes(item).empty()) items.emplace_back(without_quotes(item));
  }
  return items;
}

std::vector<std::string> split_words(std::string list) {
  std::ranges::replace(list, ' ', ',');
  return split_list(list);
}

std::optional<double> parse_number(std::string_view text) { return parse_scaled(text, {{"", 1}}); }

std::optional<double> parse_whole(std::string_view text) { return if_whole(parse_number(text)); }

std::optional<double> parse_bytes(std::string_view text) {
  return if_whole(parse_scaled(text, {{"", 1},
                                      {"b", 1},
                                      {"byte", 1},
                                      {"bytes", 1},
                                      {"k", 1_KiB},
                                      {"kb", 1_KiB},
                                      {"kib", 1_KiB},
                                      {"m", 1_MiB},
                                      {"mb", 1_MiB},
                                      {"mib", 1_MiB},
                                      {"g", 1_GiB},
                                      {"gb", 1_GiB},
                                      {"gib", 1_GiB}}));
}

std::optional<double> parse_ns(std::string_view text) {
  if (parse_number(text) == 0.0) return 0;
  const auto duration_ns = parse_scaled(text, {{"ns", 1},
                                               {"us", 1_us},
                                               {"\u00b5s", 1_us},
                                               {"\u03bcs", 1_us},
                                               {"usec", 1_us},
                                               {"ms", 1_ms},
                                               {"msec", 1_ms},
                                               {"s", 1_s},
                                               {"sec", 1_s},
                                               {"m", 60_s},
                                               {"min", 60_s},
                                               {"h", 3600_s},
                                               {"d", 86400_s}});
  return duration_ns ? std::optional(std::round(*duration_ns)) : std::nullopt;
}

std::optional<double> parse_part(std::string_view text) {
  const auto percent = parse_scaled(text, {{"%", 1}});
  return percent ? *percent / 100 : parse_number(text);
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
  const auto count = parse_scaled(text, {{"", 1},
                                         {"k", 1e3},
                                         {"m", 1e6},
                                         {"g", 1e9},
                                         {"t", 1e12},
                                         {"ki", 1_KiB},
                                         {"mi", 1_MiB},
                                         {"gi", 1_GiB}});
  return count ? std::optional(*count * bits / 8 / 1_s) : std::nullopt;
}

std::optional<bool> parse_yes_no(std::string_view text) {
  const std::string word = lower_case(trimmed(text));
  if (word == "yes" || word == "y" || word == "true" || word == "on" || word == "1") return true;
  if (word == "no" || word == "n" || word == "false" || word == "off" || word == "0") return false;
  return std::nullopt;
}

}  // namespace perf_shim

#include "perf_shim/config/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>

#include "perf_shim/base/units.hpp"
#include "perf_shim/log/warning.hpp"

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

constexpr std::size_t max_problems = 20;
constexpr std::size_t max_compared_bytes = 40;

// The fewest insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector edits(from.size() + 1, std::vector<std::size_t>(to.size() + 1));  // between prefixes
  std::iota(edits[0].begin(), edits[0].end(), 0);
  for (std::size_t i = 1; i <= from.size(); ++i) {
    edits[i][0] = i;
    for (std::size_t j = 1; j <= to.size(); ++j) {
      const std::size_t replaced = edits[i - 1][j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      edits[i][j] = std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, replaced});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        edits[i][j] = std::min(edits[i][j], edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

// The single words among "auto, off, or a size such as 16K".
std::vector<std::string> plain_choices(std::string_view accepted) {
  std::vector<std::string> choices = split_list(replaced(accepted, " or ", ","));
  std::erase_if(choices, [](const std::string& choice) {
    return choice.find(' ') != std::string::npos || choice[0] < 'a';
  });
  return choices;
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

void Problems::add(std::string message) {
  if (messages_.size() < max_problems && std::ranges::count(messages_, message) == 0) {
    messages_.push_back(std::move(message));
  }
}

void Problems::add(std::string_view place, std::string_view message) {
  add(std::string(place).append(": ").append(message));
}

std::string Problems::in_one_line() const {
  if (empty()) return {};
  return messages_[0] + (messages_.size() > 1 ? " (\"perf-shim config\" lists more problems)" : "");
}

std::string decimal(double number) {
  std::array<char, 32> digits{};
  return {digits.data(),
          std::to_chars(digits.begin(), digits.end(), number, std::chars_format::general, 12).ptr};
}

std::string cited(std::string_view text) {
  constexpr std::size_t max_bytes = 80;
  return '"' + printable(text.substr(0, max_bytes)) + (text.size() > max_bytes ? "...\"" : "\"");
}

std::string listed(std::span<const std::string> words) {
  std::string list;
  for (const std::string& word : words) {
    if (!list.empty()) list += &word == &words.back() ? " or " : ", ";
    list += word;
  }
  return list;
}

std::string suggestion(std::string_view typed, std::span<const std::string> words,
                       std::string_view prefix) {
  const std::string wrong = lower_case(typed.substr(0, max_compared_bytes));
  const std::string* closest = nullptr;
  std::size_t least = wrong.size() < 4 ? 2 : 3;
  for (const std::string& word : words) {
    const std::string right = lower_case(word.substr(0, max_compared_bytes));
    const bool is_part =
        std::min(wrong.size(), right.size()) >= 3 &&
        (right.starts_with(wrong) || right.ends_with(wrong) || wrong.starts_with(right));
    const std::size_t distance = std::min(edit_distance(wrong, right), is_part ? 1 : least);
    if (distance < least && distance < right.size()) {
      least = distance;
      closest = &word;
    }
  }
  return closest != nullptr ? " (did you mean " + std::string(prefix) + *closest + "?)" : "";
}

std::string refusal(std::string_view name, std::string_view value, std::string_view accepted) {
  return std::string(name) + " is " + cited(value) + " but must be " + std::string(accepted) +
         suggestion(value, plain_choices(accepted));
}

}  // namespace perf_shim

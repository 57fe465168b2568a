#include "perf_shim/config/problems.hpp"

#include <algorithm>
#include <numeric>

#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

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

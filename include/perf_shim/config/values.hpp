// Values as people type them, and what is wrong with them, in words.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace perf_shim {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::string_view without_quotes(std::string_view text);
std::string replaced(std::string_view text, std::string_view from, std::string_view to);
// Takes all up to the next `divider` off `text`, and that too.
std::string_view take_item(std::string_view& text, char divider);
std::vector<std::string> split_list(std::string_view text);   // at commas; no item is empty
std::vector<std::string> split_words(std::string_view text);  // at spaces too

// Each gives nothing unless the whole text is such a value and is not negative.
std::optional<double> parse_number(std::string_view text);
std::optional<double> parse_whole(std::string_view text);
std::optional<double> parse_bytes(std::string_view text);  // K, KB and KiB are all 1024
std::optional<double> parse_ns(std::string_view text);     // only zero may lack a unit
// 10Gbit, 10 Gb/s, 10Gbps or 1.25GB/s. G is 10^9 here, as on a link; GiB/s is binary.
std::optional<double> parse_bytes_per_ns(std::string_view text);
std::optional<bool> parse_yes_no(std::string_view text);

class Problems {
 public:
  // Keeps the first few, since a file of the wrong kind has one on every line.
  void add(std::string message);
  void add(std::string_view place, std::string_view message);

  [[nodiscard]] const std::vector<std::string>& messages() const { return messages_; }
  [[nodiscard]] bool empty() const { return messages_.empty(); }

  // The first, and where to see any others.
  [[nodiscard]] std::string in_one_line() const;

 private:
  std::vector<std::string> messages_;
};

std::string decimal(double number);

// In quotes, printable and not too long.
std::string cited(std::string_view text);

// "a, b or c"
std::string listed(std::span<const std::string> words);

// " (did you mean PREFIXWORD?)" with the closest of `words`, or nothing if none is close.
std::string suggestion(std::string_view typed, std::span<const std::string> words,
                       std::string_view prefix = {});

// 'NAME is "VALUE" but must be ACCEPTED', with a suggestion if that is a plain list of words.
std::string refusal(std::string_view name, std::string_view value, std::string_view accepted);

}  // namespace perf_shim

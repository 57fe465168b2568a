// What is wrong with someone's input, in words.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace perf_shim {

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

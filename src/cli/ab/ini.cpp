#include "ini.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

// What editors and web pages put in place of plain text.
std::string normalised(std::string_view text) {
  constexpr auto replacements =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"\r\n", "\n"},
                                                                    {"\r", "\n"},
                                                                    {"\ufeff", ""},
                                                                    {"\u00a0", " "},
                                                                    {"\u202f", " "},
                                                                    {"\u201c", "\""},
                                                                    {"\u201d", "\""},
                                                                    {"\u2018", "'"},
                                                                    {"\u2019", "'"}});
  std::string result;
  while (!text.empty()) {
    const auto* found = std::ranges::find_if(
        replacements, [&](const auto& entry) { return text.starts_with(entry.first); });
    const bool replace = found != replacements.end();
    result += replace ? found->second : text.substr(0, 1);
    text.remove_prefix(replace ? found->first.size() : 1);
  }
  return result;
}

// A heading may have "#" in its name.
std::string_view without_comment(std::string_view line) {
  const std::size_t from = line.starts_with('[') ? line.find(']') : 0;
  return trimmed(line.substr(0, line.find_first_of("#;", from)));
}

IniEntry parse_entry(std::string_view line, const IniPlace& place) {
  const std::size_t divider = line.find_first_of("=:");
  if (divider == std::string_view::npos) {
    place.fail(cited(line) + " must be KEY = VALUE, [tenant NAME] or a # comment");
  }
  std::string key = lower_case(without_quotes(line.substr(0, divider)));
  std::ranges::replace_if(
      key, [](char letter) { return letter == '-' || letter == ' '; }, '_');
  return {place, key, std::string(without_quotes(line.substr(divider + 1)))};
}

}  // namespace

void IniPlace::fail(const std::string& problem) const {
  throw std::runtime_error(file + ':' + std::to_string(line) + ": " + problem);
}

std::vector<IniSection> parse_ini(std::string_view text, const std::string& file) {
  IniPlace place{file};
  if (text.find('\0') != std::string_view::npos) {
    place.fail("this is UTF-16 or not text; save it as UTF-8");
  }
  const std::string plain = normalised(text);
  std::vector<IniSection> sections{{place}};
  for (std::size_t begin = 0; begin < plain.size(); ++place.line) {
    const std::size_t end = std::min(plain.find('\n', begin), plain.size());
    const auto line = without_comment(trimmed(std::string_view(plain).substr(begin, end - begin)));
    begin = end + 1;
    if (line.empty()) continue;
    if (!line.starts_with('[')) {
      sections.back().entries.push_back(parse_entry(line, place));
    } else if (line.ends_with(']')) {
      sections.push_back({place, std::string(trimmed(line.substr(1, line.size() - 2)))});
    } else {
      place.fail(cited(line) + " must end in ]");
    }
  }
  return sections;
}

std::string_view without_quotes(std::string_view text) {
  text = trimmed(text);
  const bool has_quotes =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'');
  return has_quotes ? trimmed(text.substr(1, text.size() - 2)) : text;
}

std::string cited(std::string_view text) {
  constexpr std::size_t max_bytes = 80;
  return '"' + printable(text.substr(0, max_bytes)) + (text.size() > max_bytes ? "...\"" : "\"");
}

}  // namespace perf_shim::cli

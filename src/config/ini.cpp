#include "perf_shim/config/ini.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/base/units.hpp"

namespace perf_shim {
namespace {

constexpr std::size_t max_file_bytes = 1_MiB;

// What editors and web pages put in place of plain text.
std::string normalised(std::string_view text) {
  std::string plain = replaced(replaced(text, "\r\n", "\n"), "\r", "\n");
  plain = replaced(plain, "\ufeff", "");
  for (const char* space : {"\t", "\u00a0", "\u202f"}) plain = replaced(plain, space, " ");
  for (const char* quote : {"\u201c", "\u201d"}) plain = replaced(plain, quote, "\"");
  for (const char* quote : {"\u2018", "\u2019"}) plain = replaced(plain, quote, "'");
  return plain;
}

bool is_comment(std::string_view text) { return text.starts_with('#') || text.starts_with(';'); }

// Where the quotes that `text` begins with have ended; zero without any.
std::size_t end_of_quotes(std::string_view text) {
  return text.starts_with('"') || text.starts_with('\'') ? text.find(text[0], 1) + 1 : 0;
}

// A mark between quotes or inside a word, as in "job#1", belongs to the value.
std::string_view without_comment(std::string_view value) {
  const std::size_t from = end_of_quotes(value);
  for (std::size_t at = from; at < value.size(); ++at) {
    if (is_comment(value.substr(at)) &&
        (at == from || value[at - 1] == ' ' || at + 1 == value.size() || value[at + 1] == ' ')) {
      return value.substr(0, at);
    }
  }
  return value;
}

// Each returns an objection, or nothing.
std::string parse_entry(std::string_view line, const IniPlace& place, IniSection& section) {
  const std::size_t divider = line.find_first_of("=:#;");
  if (divider == std::string_view::npos || is_comment(line.substr(divider))) {
    return cited(line) + " must be KEY = VALUE, a [heading] or a # comment";
  }
  const std::string_view value = trimmed(without_comment(trimmed(line.substr(divider + 1))));
  if (value.starts_with('"') && end_of_quotes(value) == 0) {
    return cited(value) + " lacks its closing quote";
  }
  section.entries.push_back(
      {place, normal_key(line.substr(0, divider)), std::string(without_quotes(value))});
  return {};
}

std::string parse_heading(std::string_view line, IniSection& section) {
  const std::string_view inside = trimmed(line.substr(1));
  const std::string_view kind = inside.substr(0, inside.find_first_of(" :]"));
  std::string_view rest = trimmed(inside.substr(kind.size()));
  if (rest.starts_with(':')) rest = trimmed(rest.substr(1));
  const std::size_t end = rest.find(']', end_of_quotes(rest));
  const std::string_view after = trimmed(rest.substr(end + 1));
  if (end == std::string_view::npos || !(after.empty() || is_comment(after))) {
    return cited(line) + " must end in ]";
  }
  section.kind = lower_case(kind);
  section.name = without_quotes(rest.substr(0, end));
  return {};
}

}  // namespace

std::vector<IniSection> parse_ini(std::string_view text, const std::string& file,
                                  Problems& problems) {
  IniPlace place{file};
  std::vector<IniSection> sections{{place}};
  if (text.find('\0') != std::string_view::npos) {
    problems.add(place.text(), "this is UTF-16 or not text; save it as UTF-8");
    return sections;
  }
  const std::string plain = normalised(text);
  bool has_heading = true;
  for (std::string_view rest = plain; !rest.empty(); ++place.line) {
    const std::string_view line = trimmed(take_item(rest, '\n'));
    std::string objection;
    if (line.starts_with('[')) {
      IniSection section{place};
      objection = parse_heading(line, section);
      has_heading = objection.empty();
      if (has_heading) sections.push_back(std::move(section));
    } else if (has_heading && !line.empty() && !is_comment(line)) {
      objection = parse_entry(line, place, sections.back());
    }
    if (!objection.empty()) problems.add(place.text(), objection);
  }
  return sections;
}

std::string normal_key(std::string_view text) {
  return replaced(replaced(lower_case(without_quotes(text)), "-", "_"), " ", "_");
}

std::string read_small_file(const std::string& path, Pipes pipes) {
  const std::string cannot_read = "cannot read " + path;
  const int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | (pipes == Pipes::refused ? O_NONBLOCK : 0);
  const Descriptor file(checked(open(path.c_str(), flags), cannot_read.c_str()));
  struct stat status {};
  checked(fstat(file.get(), &status), cannot_read.c_str());
  // Reading a pipe or a terminal would take the job's own input.
  if (pipes == Pipes::refused && !S_ISREG(status.st_mode) && path != "/dev/null") {
    throw std::runtime_error(cannot_read + ": it is not a regular file");
  }
  std::string text;
  for (std::array<char, 4_KiB> block{}; text.size() <= max_file_bytes;) {
    const int size = checked(static_cast<int>(read(file.get(), block.data(), block.size())),
                             cannot_read.c_str());
    if (size == 0) return text;
    text.append(block.data(), static_cast<std::size_t>(size));
  }
  throw std::runtime_error(cannot_read + ": it is over 1 MiB");
}

}  // namespace perf_shim

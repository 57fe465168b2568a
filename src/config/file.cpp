#include "perf_shim/config/file.hpp"

#include <algorithm>

#include "perf_shim/config/ini.hpp"

namespace perf_shim {
namespace {

// People paste lines from their job scripts.
std::string_view without_shell_words(std::string_view key) {
  for (const std::string_view prefix : {"export_", "perf_shim_"}) {
    if (key.starts_with(prefix)) key.remove_prefix(prefix.size());
  }
  return key;
}

class SectionReader {
 public:
  SectionReader(Scope scope, Author author, Problems& problems)
      : section_{.scope = scope}, author_(author), problems_(problems) {
    for (const Option& option : options()) {
      if (option.key() != "config") keys_.push_back(option.key());
    }
  }

  ConfigSection read(const IniSection& source) {
    section_.name = source.name;
    for (const IniEntry& entry : source.entries) read_entry(entry);
    if (section_.is_open_to_claims() && !section_.unlocks.empty()) {
      problems_.add(section_.unlocks[0].place, "any job can claim this " + source.kind +
                                                   ", so unlock needs \"users = NAME, ...\"");
      section_.unlocks.clear();
    }
    return std::move(section_);
  }

 private:
  void read_entry(const IniEntry& entry) {
    const std::string key(without_shell_words(entry.key));
    const std::string place = entry.place.text();
    const bool is_policy = key == "lock" || key == "unlock" || key == "users";
    if (key == "version" && section_.scope == Scope::everyone) return;
    if (is_policy && author_ == Author::user) {
      problems_.add(place, key + " belongs in the administrator's file");
    } else if (key == "lock" || key == "unlock") {
      read_names(entry, key == "lock" ? section_.locks : section_.unlocks);
    } else if (key == "users" && section_.is_claimed_by_job()) {
      std::ranges::move(split_words(entry.value), std::back_inserter(section_.users));
    } else if (key == "users") {
      problems_.add(place, "users belongs in a partition, qos or tenant section");
    } else if (const Option* option = known_option(key, place); option != nullptr) {
      read_value(*option, entry);
    }
  }

  void read_names(const IniEntry& entry, std::vector<Mention>& names) {
    const std::string place = entry.place.text();
    for (const std::string& word : split_words(lower_case(entry.value))) {
      for (const std::string& name : word == "all" ? keys_ : std::vector{normal_key(word)}) {
        const Option* option = known_option(without_shell_words(name), place);
        if (option != nullptr && std::ranges::count(names, option, &Mention::option) == 0) {
          names.push_back({option, place});
        }
      }
    }
  }

  void read_value(const Option& option, const IniEntry& entry) {
    if (entry.value.empty()) return;
    const std::string place = entry.place.text();
    const auto earlier = std::ranges::find(section_.values, &option, &Mention::option);
    if (Settings trial; !option.parse(entry.value, trial)) {
      problems_.add(place, refusal(option.key(), entry.value, option.accepted));
    } else if (earlier != section_.values.end()) {
      problems_.add(place, option.key() + " is already set at " + earlier->place);
    } else if (section_.scope == Scope::tenant && option.key() == "tenant") {
      problems_.add(place, "a tenant section cannot change the tenant");
    } else if (author_ == Author::administrator && option.key() == "dir" && entry.value[0] != '/') {
      problems_.add(place,
                    refusal("dir", entry.value, "an absolute path, or jobs would not share it"));
    } else {
      section_.values.push_back({&option, place, entry.value});
    }
  }

  const Option* known_option(std::string_view key, const std::string& place) {
    if (std::ranges::count(keys_, key) > 0) return find_option(key);
    std::vector<std::string> words = keys_;
    words.insert(words.end(), {"version", "lock", "unlock", "users"});
    std::erase(words, key);
    problems_.add(place, cited(key) + " is not a setting" + suggestion(key, words) + "; use " +
                             listed(keys_));
    return nullptr;
  }

  std::vector<std::string> keys_;
  ConfigSection section_;
  Author author_;
  Problems& problems_;
};

// A file without a version is still read, so that a slip does not lift its locks.
bool has_known_version(const std::vector<IniSection>& sections, Problems& problems) {
  const IniSection& head = sections[0];
  const auto entry = std::ranges::find(head.entries, "version", &IniEntry::key);
  if (entry == head.entries.end()) {
    if (!head.entries.empty() || sections.size() > 1) {
      problems.add(head.place.text(), "the file must begin with \"version = 1\"");
    }
    return true;
  }
  const auto version = parse_whole(entry->value);
  if (version != 1) {
    problems.add(entry->place.text(),
                 refusal("version", entry->value, "1, the only one that this release reads"));
  }
  return version <= 1;
}

std::optional<Scope> scope_of(const IniSection& section, Author author, Problems& problems) {
  const std::vector<std::string> kinds{"partition", "qos", "user", "tenant"};
  const auto kind = std::ranges::find(kinds, section.kind);
  if (author == Author::user) {
    problems.add(section.place.text(), "a [heading] belongs in the administrator's file");
  } else if (kind == kinds.end()) {
    problems.add(section.place.text(), refusal("the kind of section", section.kind, listed(kinds)));
  } else if (section.name.empty()) {
    problems.add(section.place.text(), "the heading must be [" + *kind + " NAME]");
  } else {
    return static_cast<Scope>(kind - kinds.begin() + 1);
  }
  return std::nullopt;
}

}  // namespace

std::vector<ConfigSection> parse_config(std::string_view text, const std::string& file,
                                        Author author, Problems& problems) {
  const std::vector<IniSection> sources = parse_ini(text, file, problems);
  if (!has_known_version(sources, problems)) return {};
  std::vector<ConfigSection> sections{
      SectionReader(Scope::everyone, author, problems).read(sources[0])};
  for (const IniSection& source : std::span(sources).subspan(1)) {
    if (const auto scope = scope_of(source, author, problems)) {
      sections.push_back(SectionReader(*scope, author, problems).read(source));
    }
  }
  std::ranges::stable_sort(sections, {}, &ConfigSection::scope);
  return sections;
}

}  // namespace perf_shim

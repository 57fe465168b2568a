#include "perf_shim/config/environment.hpp"

#include <unistd.h>

#include <algorithm>
#include <string>

namespace perf_shim {
namespace {

bool is_entry_of(std::string_view name, std::string_view entry) {
  return entry.starts_with(name) && entry.substr(name.size()).starts_with('=');
}

}  // namespace

Environment::Environment() {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    entries_.push_back(*entry);
  }
}

std::string_view Environment::value_of(std::string_view name) const {
  for (const std::string_view entry : entries_) {
    if (is_entry_of(name, entry)) return entry.substr(name.size() + 1);
  }
  return {};
}

void Environment::set(std::string_view name, std::string_view value) {
  const std::string entry = std::string(name).append("=").append(value);
  unset(name);
  entries_.push_back(new char[entry.size() + 1]{});
  entry.copy(entries_.back(), entry.size());
  has_changed_ = true;
}

void Environment::unset(std::string_view name) {
  has_changed_ |= std::erase_if(entries_, [&](auto entry) { return is_entry_of(name, entry); }) > 0;
}

void Environment::remove_entry(std::string_view entry) {
  has_changed_ |= std::erase(entries_, entry) > 0;
}

void Environment::install() const {
  if (!has_changed_) return;
  char** list = new char* [entries_.size() + 1] {};
  std::ranges::copy(entries_, list);
  environ = list;
}

}  // namespace perf_shim

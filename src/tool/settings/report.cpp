#include "report.hpp"

#include "tool/ab/table.hpp"
#include "tool/json_text.hpp"

namespace perf_shim::cli {
namespace {

// A lock in its own right comes before one on behalf of another option.
const SettingLock* lock_on(const Option& option, const SettingLocks& locks) {
  const SettingLock* found = nullptr;
  for (const auto& [locked, lock] : locks) {
    if (locked == &option && (found == nullptr || lock.on_behalf_of == nullptr)) found = &lock;
  }
  return found;
}

}  // namespace

void print_configuration(std::ostream& out, const Configuration& configuration) {
  Table table{
      {"setting", "value", "from", configuration.locks.empty() ? "" : "locked by"}, {{}}, 4};
  for (const Option& option : options()) {
    const std::string value = option.show(configuration.settings);
    Table::Row row{option.key(), value.empty() ? "-" : value,
                   configuration.origins.at(&option).source};
    if (const SettingLock* lock = lock_on(option, configuration.locks)) {
      row.push_back(lock->place);
      if (lock->on_behalf_of != nullptr) row.back() += ", with " + lock->on_behalf_of->key();
    }
    table.groups[0].push_back(row);
  }
  print_table(out, table);
}

void print_configuration_json(std::ostream& out, const Configuration& configuration) {
  nlohmann::ordered_json settings;
  for (const Option& option : options()) {
    const SettingLock* lock = lock_on(option, configuration.locks);
    auto& setting = settings[option.key()];
    setting = {{"value", option.show(configuration.settings)},
               {"source", configuration.origins.at(&option).source},
               {"locked", lock != nullptr}};
    if (lock == nullptr) continue;
    setting["locked_by"] = lock->place;
    if (lock->on_behalf_of != nullptr) setting["locked_with"] = lock->on_behalf_of->key();
  }
  const nlohmann::ordered_json report{
      {"version", 1}, {"settings", settings}, {"problems", configuration.problems.messages()}};
  out << json_text(report, 2) << '\n';
}

void print_reference(std::ostream& out) {
  out << "| Key, variable and flag | Values | Default | Meaning |\n|---|---|---|---|\n";
  for (const Option& option : options()) {
    const std::string value = option.show({});
    out << "| " << (option.key() == "config" ? "" : '`' + option.key() + "`, ") << '`'
        << option.variable << "`, `" << option.flag() << "` | " << option.accepted << " | "
        << (value.empty() ? "" : '`' + value + '`') << " | " << option.meaning << ". |\n";
  }
}

}  // namespace perf_shim::cli

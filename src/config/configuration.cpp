#include "perf_shim/config/configuration.hpp"

#include <pwd.h>
#include <sys/auxv.h>

#include <algorithm>
#include <system_error>

#include "perf_shim/config/file.hpp"

namespace perf_shim {
namespace {

using Layer = Origin::Layer;

// With these a job could get around a lock on `key`, so they are locked with it.
std::vector<std::string_view> ways_around(std::string_view key) {
  if (key == "weight") return {"tenant", "dir", "mode", "class", "chunk"};
  if (key == "rate_cap") return {"tenant", "dir", "mode"};
  if (key == "mode") return {"dir"};
  return {};
}

void add_locks(const ConfigSection& section, SettingLocks& locks) {
  for (const Mention& lock : section.locks) locks.insert({lock.option, {lock.place}});
  for (const Mention& lock : section.locks) {
    std::vector<std::string_view> keys = ways_around(lock.option->key());
    if (section.scope == Scope::tenant) keys.emplace_back("tenant");
    for (const auto key : keys) locks.insert({find_option(key), {lock.place, lock.option}});
  }
  for (const Mention& unlock : section.unlocks) {
    std::erase_if(locks, [&](const auto& lock) {
      return lock.first == unlock.option || lock.second.on_behalf_of == unlock.option;
    });
  }
}

// The lock that forbids this change, if any.
const SettingLock* lock_against(const Mention& change, const SettingLocks& locks,
                                const Settings& settings) {
  Settings changed = settings;
  change.option->parse(change.value, changed);
  if (change.option->show(changed) == change.option->show(settings)) return nullptr;
  const std::string key = change.option->key();
  // Adding one does nothing that a job could not do by setting the library's variables itself.
  if (key == "profile" && changed.profiles.include(settings.profiles)) return nullptr;
  const bool stays_paced =
      (key == "mode" && (changed.mode == Mode::automatic || changed.mode == Mode::always)) ||
      (key == "class" && !is_declared_sensitive(changed));
  for (const auto& [option, lock] : locks) {
    if (option == change.option && (lock.on_behalf_of == nullptr || !stays_paced)) return &lock;
  }
  return nullptr;
}

std::string locked_text(const Option& option, const SettingLock& lock, const Settings& settings) {
  const std::string value = option.show(settings);
  return lock.place + " locks it" + (value.empty() ? "" : " at " + cited(value)) +
         (lock.on_behalf_of != nullptr ? " along with " + lock.on_behalf_of->key() : "");
}

std::string user_name(uid_t user) {
  std::vector<char> buffer(64_KiB);
  passwd entry{};
  passwd* found = nullptr;
  getpwuid_r(user, &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_name : "";
}

class Resolver {
 public:
  explicit Resolver(const Sources& sources) : sources_(sources) {}

  Configuration resolve() {
    policy_ = read_sections(sources_.administrator_file, Author::administrator);
    check_claims();
    const std::vector<Mention> wishes = read_wishes();

    // The tenant's name selects sections, which may in turn lock it.
    apply_policy({});
    apply_policy(std::string(result_.settings.tenant));
    const Mention* chosen_name = nullptr;
    for (const Mention& wish : wishes) {
      if (wish.option == tenant_option_ && may_take_name(wish)) chosen_name = &wish;
    }
    if (chosen_name != nullptr) {
      apply_policy(chosen_name->value);
      set(*chosen_name, Layer::user);
    }
    for (const Mention& wish : wishes) {
      if (wish.option != tenant_option_ && is_allowed(wish)) set(wish, Layer::user);
    }

    result_.settings.weight_is_locked = result_.locks.contains(find_option("weight"));
    result_.settings.mode_is_locked = result_.locks.contains(find_option("mode"));
    result_.settings.rate_cap_is_locked = result_.locks.contains(find_option("rate_cap"));
    return std::move(result_);
  }

 private:
  [[nodiscard]] std::string_view variable(std::string_view name) const {
    return trimmed(value_in(sources_.environment, name));
  }

  std::vector<ConfigSection> read_sections(const std::string& path, Author author) {
    try {
      return parse_config(sources_.read_file(path, Pipes::refused), path, author, result_.problems);
    } catch (const std::runtime_error& error) {
      const auto* failure = dynamic_cast<const std::system_error*>(&error);
      if (author == Author::user) {
        result_.problems.add("PERF_SHIM_CONFIG", error.what());
      } else if (failure == nullptr || failure->code() != std::errc::no_such_file_or_directory) {
        result_.problems.add(error.what());
      }
    }
    return {};
  }

  // Tells the administrator of values that a lock on everyone keeps from taking effect.
  void check_claims() {
    if (policy_.empty()) return;
    SettingLocks locks;
    Settings settings;
    add_locks(policy_[0], locks);
    for (const Mention& value : policy_[0].values) value.option->parse(value.value, settings);
    for (const ConfigSection& section : policy_) {
      if (!section.is_open_to_claims()) continue;
      for (const Mention& value : section.values) {
        const SettingLock* lock = lock_against(value, locks, settings);
        if (lock == nullptr) continue;
        result_.problems.add(value.place, "any job can claim this section, so it cannot set " +
                                              value.option->key() + ": " +
                                              locked_text(*value.option, *lock, settings) +
                                              "; add \"users = NAME, ...\" or \"users = *\"");
      }
    }
  }

  // The user's file, then the environment.
  std::vector<Mention> read_wishes() {
    std::vector<Mention> variables = read_variables();
    const auto file = std::ranges::find(variables, find_option("config"), &Mention::option);
    if (file == variables.end()) return variables;
    const auto sections = read_sections(std::string(without_quotes(file->value)), Author::user);
    if (!sections.empty()) {
      variables.insert(variables.begin(), sections[0].values.begin(), sections[0].values.end());
    }
    return variables;
  }

  std::vector<Mention> read_variables() {
    std::vector<Mention> values;
    std::vector<std::string> keys;
    for (const Option& option : options()) {
      keys.emplace_back(option.variable.substr(variable_prefix.size()));
      const bool is_flag = std::ranges::count(sources_.flags, &option) > 0;
      const std::string name = is_flag ? option.flag() : std::string(option.variable);
      const std::string_view value = variable(option.variable);
      if (without_quotes(value).empty()) continue;
      if (Settings trial; option.parse(value, trial)) {
        values.push_back({&option, name, std::string(value)});
      } else {
        result_.problems.add(refusal(name, value, option.accepted));
      }
    }
    for (const std::string_view entry : sources_.environment) {
      const std::string_view name = entry.substr(0, entry.find('='));
      if (!lower_case(name).starts_with(lower_case(variable_prefix)) ||
          std::ranges::count(options(), name, &Option::variable) > 0) {
        continue;
      }
      result_.problems.add(std::string(name) + " is not a setting" +
                           suggestion(name.substr(variable_prefix.size()), keys, variable_prefix));
    }
    return values;
  }

  bool is_user(const std::string& name) {
    if (name == "*" || name == std::to_string(sources_.user)) return true;
    // Only when asked for: it may take a directory server.
    if (!user_name_) user_name_ = user_name(sources_.user);
    return name == *user_name_;
  }

  bool applies(const ConfigSection& section, std::string_view tenant) {
    const auto is_named = [&](std::string_view name) {
      return lower_case(section.name) == lower_case(name);
    };
    const bool matches =
        section.scope == Scope::everyone ||
        (section.scope == Scope::partition && is_named(variable("SLURM_JOB_PARTITION"))) ||
        (section.scope == Scope::qos && is_named(variable("SLURM_JOB_QOS"))) ||
        (section.scope == Scope::user && is_user(section.name)) ||
        (section.scope == Scope::tenant && section.name == tenant);
    const auto is_ours = [&](const std::string& user) { return is_user(user); };
    return matches && (section.users.empty() || std::ranges::any_of(section.users, is_ours));
  }

  void start_from_defaults() {
    result_.settings = {};
    result_.locks.clear();
    for (const Option& option : options()) result_.origins[&option] = {};
    const std::string job(variable("SLURM_JOB_ID"));
    const std::string pod(variable("HOSTNAME"));
    if (!job.empty()) {
      set({tenant_option_, "SLURM_JOB_ID", "slurm:" + job}, Layer::defaults);
    } else if (!pod.empty() && !variable("KUBERNETES_SERVICE_HOST").empty()) {
      set({tenant_option_, "HOSTNAME", "pod:" + pod}, Layer::defaults);
    }
  }

  void apply_policy(std::string_view tenant) {
    start_from_defaults();
    // The locks on this user hold against every claim, whatever the order of the sections.
    for (const ConfigSection& section : policy_) {
      if (!section.is_claimed_by_job() && applies(section, tenant))
        add_locks(section, result_.locks);
    }
    for (const ConfigSection& section : policy_) {
      if (!applies(section, tenant)) continue;
      for (const Mention& value : section.values) {
        if (!section.is_open_to_claims() ||
            lock_against(value, result_.locks, result_.settings) == nullptr) {
          set(value, Layer::administrator);
        }
      }
      if (section.scope != Scope::everyone) add_locks(section, result_.locks);
    }
  }

  bool may_take_name(const Mention& wish) {
    const auto admits = [&](const ConfigSection& section) {
      return section.scope == Scope::tenant && !section.users.empty() &&
             applies(section, wish.value);
    };
    return std::ranges::any_of(policy_, admits) || is_allowed(wish);
  }

  bool is_allowed(const Mention& wish) {
    const SettingLock* lock = lock_against(wish, result_.locks, result_.settings);
    if (lock == nullptr) return true;
    const bool is_in_file = wish.place.find(':') != std::string::npos;
    result_.problems.add(wish.place + (is_in_file ? ": " + wish.option->key() : "") + " is " +
                         cited(wish.value) + " but " +
                         locked_text(*wish.option, *lock, result_.settings));
    return false;
  }

  void set(const Mention& value, Layer layer) {
    value.option->parse(value.value, result_.settings);
    result_.origins[value.option] = {layer, value.place};
  }

  const Sources& sources_;
  const Option* tenant_option_ = find_option("tenant");
  std::vector<ConfigSection> policy_;
  std::optional<std::string> user_name_;
  Configuration result_;
};

}  // namespace

Configuration read_configuration(const Sources& sources) { return Resolver(sources).resolve(); }

std::vector<std::string_view> process_environment() {
  std::vector<std::string_view> entries;
  if (getauxval(AT_SECURE) != 0 || environ == nullptr) return entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

std::string_view value_in(std::span<const std::string_view> environment, std::string_view name) {
  for (std::string_view entry : environment) {
    if (take_item(entry, '=') == name) return entry;
  }
  return {};
}

}  // namespace perf_shim

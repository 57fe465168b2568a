#include "scenario_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>
#include <system_error>

#include "built_in.hpp"
#include "emulator/distance.hpp"
#include "format.hpp"
#include "perf_shim/config/ini.hpp"
#include "perf_shim/config/settings.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

constexpr std::size_t max_tenants = 64;
constexpr std::size_t max_name_bytes = 64;

struct Range {
  std::optional<double> (*parse)(std::string_view text);
  double least;
  double most;
  std::string_view accepted;
};

// 25% or 0.25
std::optional<double> parse_part(std::string_view text) {
  text = trimmed(text);
  if (!text.ends_with('%')) return parse_number(text);
  const auto percent = parse_number(text.substr(0, text.size() - 1));
  return percent ? std::optional(*percent / 100) : std::nullopt;
}

constexpr Range part_range{parse_part, 0, 1, "from 0% to 100%"};
constexpr Range depth_range{parse_whole, 1, 8192, "a whole number from 1 to 8192"};

[[noreturn]] void fail(const IniPlace& place, const std::string& problem) {
  throw std::runtime_error(place.text() + ": " + problem);
}

// Hands out a section's values by key, and so learns which keys exist.
class Keys {
 public:
  explicit Keys(const IniSection& section) : section_(section) {}

  const IniEntry* find(std::string_view key) {
    known_.emplace_back(key);
    const IniEntry* found = nullptr;
    for (const IniEntry& entry : section_.entries) {
      if (entry.key != key || entry.value.empty()) continue;
      if (found != nullptr) {
        fail(entry.place, fmt::format("{} is already set on line {}", key, found->place.line));
      }
      found = &entry;
    }
    return found;
  }

  template <class Number>
  void read(std::string_view key, Number& field, const Range& range) {
    const IniEntry* entry = find(key);
    if (entry == nullptr) return;
    const auto number = range.parse(entry->value);
    if (!number || *number < range.least || *number > range.most) refuse(*entry, range.accepted);
    field = static_cast<Number>(number.value_or(0));
  }

  const IniEntry* read(std::string_view key, bool& field) {
    const IniEntry* entry = find(key);
    if (entry == nullptr) return nullptr;
    const auto answer = parse_yes_no(entry->value);
    if (!answer) refuse(*entry, "yes or no");
    field = answer == true;
    return entry;
  }

  // A key that is also one of the shim's settings.
  void read(std::string_view key, Settings& settings) {
    const IniEntry* entry = find(key);
    const Option& option = *find_option(key);
    if (entry != nullptr && !option.parse(entry->value, settings)) refuse(*entry, option.accepted);
  }

  void refuse_others(std::string_view owner) const {
    for (const IniEntry& entry : section_.entries) {
      if (std::ranges::find(known_, entry.key) != known_.end()) continue;
      fail(entry.place, fmt::format("{} is not a key {}{}: use {}", cited(entry.key), owner,
                                    suggestion(entry.key, known_), listed(known_)));
    }
  }

  [[noreturn]] static void refuse(const IniEntry& entry, std::string_view accepted) {
    fail(entry.place, refusal(entry.key, entry.value, accepted));
  }

 private:
  const IniSection& section_;
  std::vector<std::string> known_;
};

void read_head(const IniSection& section, ab::Scenario& scenario) {
  Keys keys(section);
  int version = 0;
  keys.read("version", version, {parse_whole, 1, 1, "1, the only one that this release reads"});
  if (version == 0) fail(section.place, "a scenario must begin with \"version = 1\"");
  keys.read("duration", scenario.modelled_duration_ns,
            {parse_ns, 1_ms, 10_s, "a time from 1ms to 10s"});
  keys.read("warm_up", scenario.warm_up, {parse_part, 0, 0.99, "from 0% to 99%"});
  keys.read("uplinks", scenario.uplinks, {parse_whole, 1, 64, "a whole number from 1 to 64"});
  keys.refuse_others("before the first [tenant NAME]");
}

std::string checked_name(const std::string& name, const IniPlace& place) {
  if (name.size() > max_name_bytes || printable(name) != name) {
    fail(place, fmt::format("the name {} must be at most {} bytes, with no control characters",
                            cited(name), max_name_bytes));
  }
  return name;
}

std::string tenant_name(const IniSection& section) {
  if (section.kind != "tenant" || section.name.empty()) {
    fail(section.place,
         refusal("the heading", trimmed(section.kind + ' ' + section.name), "[tenant NAME]") +
             (section.kind != "tenant" ? suggestion(section.kind, std::array{std::string("tenant")})
                                       : ""));
  }
  return checked_name(section.name, section.place);
}

ab::Tenant defaults_for(const IniEntry* kind) {
  const std::string word = kind != nullptr ? lower_case(kind->value) : "bulk";
  if (word == "latency") return {.message_bytes = 16, .depth = 1};
  if (word == "rate") return {.message_bytes = 16, .depth = 128, .list = 32};
  if (word == "nccl")
    return {.opcode = ab::Opcode::write_imm, .message_bytes = 512_KiB, .depth = 8, .is_nccl = true};
  if (word == "ucx") return {.depth = 32, .is_ucx = true};
  if (kind != nullptr && word != "bulk") Keys::refuse(*kind, "bulk, latency, rate, nccl or ucx");
  return {.message_bytes = 1_MiB, .depth = 128};
}

ab::Opcode opcode_in(const IniEntry& entry) {
  std::string word = lower_case(entry.value);
  std::ranges::replace(word, '-', '_');
  if (word == "read") return ab::Opcode::read;
  if (word == "write_imm") return ab::Opcode::write_imm;
  if (word == "send") return ab::Opcode::send;
  if (word != "write") Keys::refuse(entry, "write, read, write_imm or send");
  return ab::Opcode::write;
}

// "reads = yes" is the older way to say "opcode = read".
void read_opcode(Keys& keys, ab::Opcode& opcode) {
  const IniEntry* named = keys.find("opcode");
  if (named != nullptr) opcode = opcode_in(*named);
  bool reads = opcode == ab::Opcode::read;
  const IniEntry* answer = keys.read("reads", reads);
  if (named != nullptr && answer != nullptr && reads != (opcode == ab::Opcode::read)) {
    fail(answer->place, fmt::format("reads is {} but opcode is {} on line {}; remove one of them",
                                    cited(answer->value), cited(named->value), named->place.line));
  }
  if (reads) opcode = ab::Opcode::read;
}

void read_distances(Keys& keys, std::vector<std::uint32_t>& distances) {
  const IniEntry* entry = keys.find("distance");
  if (entry == nullptr) return;
  const std::string accepted =
      fmt::format("a whole number from 1 to {}, or a list of up to {} such as 1, 20",
                  nic::max_distance, nic::max_peers);
  distances.clear();
  for (const std::string& word : split_words(entry->value)) {
    const double distance = parse_whole(word).value_or(0);
    if (distance < 1 || distance > nic::max_distance) Keys::refuse(*entry, accepted);
    distances.push_back(static_cast<std::uint32_t>(distance));
  }
  if (distances.empty() || distances.size() > nic::max_peers) Keys::refuse(*entry, accepted);
}

void read_hosts(Keys& keys, ab::Tenant& tenant) {
  constexpr std::size_t max_peer_hosts = 64;
  if (const IniEntry* host = keys.find("host")) {
    if (split_words(host->value).size() != 1)
      Keys::refuse(*host, "one name, such as decode1 or rack2/decode1");
    tenant.host = checked_name(split_words(host->value)[0], host->place);
  }
  const IniEntry* peers = keys.find("peers");
  if (peers == nullptr) return;
  for (const std::string& word : split_words(peers->value))
    tenant.peers.push_back(checked_name(word, peers->place));
  if (tenant.peers.empty() || tenant.peers.size() > max_peer_hosts)
    Keys::refuse(*peers, "a list of 1 to 64 hosts");
}

ab::Tenant read_tenant(Keys& keys) {
  ab::Tenant tenant = defaults_for(keys.find("kind"));
  read_opcode(keys, tenant.opcode);
  keys.read("message", tenant.message_bytes, {parse_bytes, 1, 1_GiB, "a size from 1 B to 1 GiB"});
  read_distances(keys, tenant.distances);
  read_hosts(keys, tenant);
  tenant.qps = static_cast<std::uint32_t>(std::max(tenant.distances.size(), tenant.peers.size()));
  keys.read("qps", tenant.qps, {parse_whole, 1, 1024, "a whole number from 1 to 1024"});
  keys.read("depth", tenant.depth, depth_range);
  keys.read("list", tenant.list, depth_range);
  keys.read("signal_every", tenant.signal_every, depth_range);
  keys.read("gap", tenant.gap_ns, {parse_ns, 0, 10_s, "a time such as 20us, at most 10s"});
  // A gap needs something to follow.
  if (tenant.gap_ns > 0) tenant.transfer_bytes = tenant.message_bytes * tenant.depth * tenant.qps;
  keys.read("transfer", tenant.transfer_bytes, {parse_bytes, 0, 1024_GiB, "a size up to 1024 GiB"});
  keys.read("sleeps", tenant.sleeps);
  keys.read("poll_every", tenant.poll_every_ns,
            {parse_ns, 0, 100_ms, "a time such as 20us, at most 100ms"});
  keys.read("stalls", tenant.stalls);
  keys.read("managed", tenant.managed);
  keys.read("step", tenant.step_bytes, {parse_bytes, 1, 16_KiB, "a size from 1 B to 16 KiB"});
  if (const IniEntry* group = keys.find("group"))
    tenant.group = checked_name(group->value, group->place);
  Settings settings;
  for (const char* key : {"weight", "rate_cap", "latency_target", "fabric_target", "spread_paths"})
    keys.read(key, settings);
  tenant.weight = settings.weight;
  tenant.rate_cap_bytes_per_ns = settings.rate_cap_bytes_per_ns;
  tenant.latency_target_ns = settings.latency_target_ns;
  tenant.fabric_target_ns = settings.fabric_target_ns;
  tenant.spread_paths = settings.spread_paths;
  keys.read("per_qp", tenant.classes_each_qp);
  keys.read("spin", tenant.spins);
  keys.read("start", tenant.start, part_range);
  keys.read("stop", tenant.stop, part_range);
  return tenant;
}

// Empty if the tenant may join the scenario.
std::string objection_to(const ab::Tenant& tenant, const ab::Scenario& scenario) {
  if (tenant.depth % tenant.list != 0) {
    return fmt::format("list is {} but must divide depth, which is {}", tenant.list, tenant.depth);
  }
  if (tenant.signal_every % tenant.list != 0) {
    return fmt::format("signal_every is {} but must be a multiple of list, which is {}",
                       tenant.signal_every, tenant.list);
  }
  if (tenant.signal_every > tenant.depth) {
    return fmt::format(
        "signal_every is {} but must be at most depth, which is {}, or the queue would never empty",
        tenant.signal_every, tenant.depth);
  }
  if (tenant.is_nccl && tenant.list > 1) return "NCCL posts no lists, so list must be 1";
  if (tenant.is_ucx &&
      (ab::takes_receive(tenant.opcode) || ab::requests_per_completion(tenant) > 1 ||
       tenant.sleeps || !ab::has_default_distance(tenant))) {
    return "a UCX tenant only writes or reads, and takes no list, signal_every, sleeps or distance";
  }
  if (tenant.transfer_bytes != 0 && tenant.transfer_bytes < tenant.message_bytes) {
    return fmt::format("transfer is {} but must be 0 or at least the message, which is {}",
                       format_bytes(tenant.transfer_bytes), format_bytes(tenant.message_bytes));
  }
  if (tenant.step_bytes > 0 && tenant.sleeps) return "a tenant with a step cannot sleep";
  if (tenant.poll_every_ns > 0 && tenant.sleeps) return "a tenant with poll_every cannot sleep";
  if (tenant.qps < tenant.distances.size()) {
    return fmt::format("qps is {} but must be at least the number of distances, which is {}",
                       tenant.qps, tenant.distances.size());
  }
  if (tenant.qps < tenant.peers.size()) {
    return fmt::format("qps is {} but must be at least the number of peers, which is {}",
                       tenant.qps, tenant.peers.size());
  }
  if (std::ranges::count(tenant.peers, tenant.host) > 0)
    return "its own host " + cited(tenant.host) + " is among its peers";
  if (tenant.start >= tenant.stop) {
    return fmt::format("start is {:g}% but must be before stop, which is {:g}%", 100 * tenant.start,
                       100 * tenant.stop);
  }
  if (tenant.stop <= scenario.warm_up) {
    return fmt::format("stop is {:g}% but must be after warm_up, which is {:g}%", 100 * tenant.stop,
                       100 * scenario.warm_up);
  }
  if (std::ranges::count(scenario.tenants, tenant.name, &ab::Tenant::name) > 0) {
    return "another tenant has this name";
  }
  if (scenario.tenants.size() == max_tenants) {
    return fmt::format("a scenario may have at most {} tenants", max_tenants);
  }
  return {};
}

void add_tenants(const IniSection& section, ab::Scenario& scenario) {
  const std::string name = tenant_name(section);
  Keys keys(section);
  const ab::Tenant first = read_tenant(keys);
  int count = 0;
  double stagger = 0;
  keys.read("count", count, {parse_whole, 1, max_tenants, "a whole number from 1 to 64"});
  keys.read("stagger", stagger, part_range);
  keys.refuse_others("of a tenant");
  if (stagger > 0 && count == 0) fail(section.place, "stagger needs a count");

  for (int index = 0; index < std::max(count, 1); ++index) {
    ab::Tenant tenant = first;
    tenant.name = count == 0 ? name : name + std::to_string(index + 1);
    tenant.start += index * stagger;
    tenant.host = replaced(tenant.host, "*", std::to_string(index + 1));
    for (std::string& peer : tenant.peers) peer = replaced(peer, "*", std::to_string(index + 1));
    if (const std::string objection = objection_to(tenant, scenario); !objection.empty()) {
      fail(section.place, "tenant " + cited(tenant.name) + ": " + objection);
    }
    scenario.tenants.push_back(tenant);
  }
}

std::string read_scenario_file(const std::string& path) try {
  return read_small_file(path, Pipes::awaited);
} catch (const std::system_error& error) {
  const std::string names = built_in_names();
  throw std::runtime_error(fmt::format("cannot read the scenario {}: {}{}; built in are {}", path,
                                       error.code().message(), suggestion(path, split_list(names)),
                                       names));
}

}  // namespace

ab::Scenario parse_scenario(std::string_view text, const std::string& name) {
  Problems problems;
  const std::vector<IniSection> sections = parse_ini(text, name, problems);
  if (!problems.empty()) throw std::runtime_error(problems.messages()[0]);
  ab::Scenario scenario{.name = name};
  read_head(sections[0], scenario);
  for (const IniSection& section : std::span(sections).subspan(1)) add_tenants(section, scenario);
  if (scenario.tenants.empty()) fail(sections[0].place, "a scenario needs a [tenant NAME] section");
  for (const ab::Tenant& tenant : scenario.tenants) {
    if (ab::has_fabric(scenario) && (tenant.is_ucx || !ab::has_default_distance(tenant)))
      fail(sections[0].place,
           "tenant " + cited(tenant.name) +
               ": a scenario with host or peers can have no distance, and no UCX tenant");
  }
  return scenario;
}

ab::Scenario load_scenario(const std::string& name_or_path) {
  for (const BuiltIn& built_in : built_in_scenarios()) {
    if (built_in.name == name_or_path) return parse_scenario(built_in.text, name_or_path);
  }
  return parse_scenario(read_scenario_file(name_or_path), name_or_path);
}

}  // namespace perf_shim::cli

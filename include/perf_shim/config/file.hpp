// A configuration file, checked as a whole: a mistake in another user's section is still reported.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "perf_shim/config/settings.hpp"
#include "perf_shim/config/values.hpp"

namespace perf_shim {

// Whom a section is for. Sections apply in this order.
enum class Scope : std::uint8_t { everyone, partition, qos, user, tenant };

// A line that names an option.
struct Mention {
  const Option* option;
  std::string place;
  std::string value;  // one that the option accepts; empty for a lock
};

struct ConfigSection {
  Scope scope = Scope::everyone;
  std::string name;
  std::vector<std::string> users;  // if there are any, it is only for them; "*" is everyone
  std::vector<Mention> values;
  std::vector<Mention> locks;
  std::vector<Mention> unlocks;

  // A job states its own partition, QoS and tenant name, so these prove nothing by themselves.
  [[nodiscard]] bool is_claimed_by_job() const {
    return scope != Scope::everyone && scope != Scope::user;
  }
  [[nodiscard]] bool is_open_to_claims() const { return is_claimed_by_job() && users.empty(); }
};

enum class Author : std::uint8_t { administrator, user };

// Leaves out what is wrong. Only the administrator has sections and locks.
std::vector<ConfigSection> parse_config(std::string_view text, const std::string& file,
                                        Author author, Problems& problems);

}  // namespace perf_shim

// Which of the orders on the board a process obeys.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "perf_shim/host/record.hpp"

namespace perf_shim {

inline constexpr uid_t root_uid = 0;
inline constexpr std::string_view order_file_prefix = "set.";

// The author is the owner of the file: the one thing about it that cannot be forged.
struct SignedOrder {
  Order order;
  uid_t author;
};

// Sixteen hexadecimal digits.
std::string id_text(std::uint64_t id);

// How the names of a tenant's orders begin, or of the host's.
std::string order_prefix_for(std::optional<std::uint64_t> tenant_id);

template <class T>
struct Ruling {
  T value;
  std::string_view reason = "the job's own setting";
};

struct Rulings {
  Ruling<double> weight;
  Ruling<Mode> mode;
};

// Root's order for the host comes first, then root's for the tenant, then that of the process's
// own user unless the setting is locked, then the setting. Anybody else's counts for nothing.
Rulings obey(std::span<const SignedOrder> orders, const Settings& settings, std::uint64_t tenant_id,
             uid_t user);

}  // namespace perf_shim

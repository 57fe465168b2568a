#include <algorithm>
#include <tuple>
#include <vector>

#include "perf_shim/host/record.hpp"

namespace perf_shim {

std::string id_text(std::uint64_t id) {
  std::string text(16, '0');
  for (auto digit = text.rbegin(); id != 0; id /= 16) *digit++ = "0123456789abcdef"[id % 16];
  return text;
}

std::string order_prefix_for(std::optional<std::uint64_t> tenant_id) {
  return std::string(order_file_prefix) + (tenant_id ? id_text(*tenant_id) : "host") + '.';
}

Rulings obey(std::span<const SignedOrder> orders, const Settings& settings, std::uint64_t tenant_id,
             uid_t user) {
  std::vector<SignedOrder> binding;
  for (const SignedOrder& each : orders) {
    const bool is_ours = each.order.tenant_id == tenant_id;
    if (each.author == root_uid ? is_ours || !each.order.tenant_id : is_ours && each.author == user)
      binding.push_back(each);
  }
  std::ranges::sort(binding, {}, [](const SignedOrder& each) {
    return std::tuple(!each.order.tenant_id, each.author == root_uid, each.order.written_ns);
  });

  // Like a lock on the cap, root's cap also closes the modes that would get around it.
  const bool is_capped_by_root = std::ranges::any_of(binding, [](const SignedOrder& each) {
    return each.author == root_uid && each.order.rate_cap_bytes_per_ns > 0;
  });
  Rulings rulings{{settings.weight}, {settings.mode}, {settings.rate_cap_bytes_per_ns}};
  for (const auto& [order, author] : binding) {
    const bool by_root = author == root_uid;
    std::string_view reason = by_root ? "set by root" : "set by the tenant's owner";
    if (!order.tenant_id) reason = "set by root for the whole host";
    const auto rule = [&](auto& ruling, const auto& value, bool is_locked) {
      if (value && (by_root || !is_locked)) ruling = {*value, reason};
    };
    const bool lifts_cap = is_capped_by_root && order.mode && is_passive(*order.mode);
    rule(rulings.weight, order.weight, settings.weight_is_locked);
    rule(rulings.mode, order.mode, settings.mode_is_locked || lifts_cap);
    rule(rulings.rate_cap_bytes_per_ns, order.rate_cap_bytes_per_ns, settings.rate_cap_is_locked);
  }
  return rulings;
}

}  // namespace perf_shim

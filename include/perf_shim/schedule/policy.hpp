// Decides how a process should use a port, given what it and its neighbours do there.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "perf_shim/schedule/terms.hpp"

namespace perf_shim {

struct Load {
  bool bulk = false;    // competes for bandwidth
  bool hungry = false;  // never paused, and had more to send than its window allowed
  double bytes_per_ns = 0;
  std::int64_t base_delay_ns = 0;  // zero until measured
  bool capped = false;             // or than its rate cap allowed
};

// What one process says of itself on one port.
struct Presence {
  std::uint64_t tenant_id = 0;
  double weight = 1;
  TenantClass tenant_class = TenantClass::idle;
  TenantClass qp_class = TenantClass::idle;  // of its other QPs, if it is bulk and classes each QP
  std::int64_t latency_target_ns = 0;        // the added delay that it accepts; zero: the default
  bool has_not_asked = false;                // for protection, by a class or a target
  bool never_reads = false;
  PerDirection<Load> load;
};

// What only the process itself knows.
struct Circumstances {
  Link link;
  double shown_bytes_per_ns = 0;  // that one link really carries; zero: not known
  bool always_protect = false;
  bool declared_sensitive = false;  // declared latency or rate: never paced
  bool flooding = false;
  bool scheduling_is_slow = false;  // as it has lately shown
  std::uint64_t fixed_piece_bytes = 0;
  std::uint64_t mean_request_bytes = 0;

  double cap_bytes_per_ns = 0;    // the tenant's
  double small_bytes_per_ns = 0;  // on managed QPs
  double unmanaged_bytes_per_ns = 0;
  bool was_charging_small = false;
  FabricTerms fabric;
};

struct Decision {
  Directive directive;
  std::string_view reason;
  double even_share = 1;  // what the share would be if all processes were equally busy
  std::uint32_t bulk_tenants = 0;
  std::uint32_t protected_processes = 0;
  double port_bytes_per_ns = 0;
};

Decision decide(Direction direction, const Presence& self, std::span<const Presence> neighbours,
                const Circumstances& circumstances);

// Whether a process's small requests take more of the link than a starved bulk neighbour gets.
bool is_flooding(Direction direction, const Presence& self, std::span<const Presence> neighbours,
                 double small_bytes_per_ns, bool was_flooding);

}  // namespace perf_shim

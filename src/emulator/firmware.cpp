#include "firmware.hpp"

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>

#include "profile.hpp"

namespace perf_shim::nic {

Mailbox capabilities(const Features& features, const Mailbox& query) {
  constexpr std::uint16_t query_hca_cap = 0x100;
  constexpr std::uint16_t current_general = 1;
  constexpr std::uint16_t current_atomic = 7;
  constexpr std::uint16_t query_lag = 0x842;
  if (query.get(opcode_field) == query_lag && !features.bond) return {};
  const auto kind = query.get<std::uint16_t>({0x30, 16});
  if (query.get(opcode_field) != query_hca_cap ||
      (kind != current_general && kind != current_atomic))
    refuse(EPROTONOSUPPORT);

  Mailbox reply;
  const auto offer = [&](Field field, std::uint64_t value) {
    reply.set(field.within(0x80), value);
  };
  if (kind == current_atomic) {
    offer({0x40, 2}, 1);   // in the host's byte order
    offer({0x90, 16}, 3);  // compare-and-swap and fetch-and-add
    offer({0xb0, 16}, sizeof(std::uint64_t));
    return reply;
  }
  offer({0x62, 1}, features.data_in_order ? 1 : 0);
  offer({0x9b, 5}, 18);  // the logarithm of the most QPs
  offer({0x151, 1}, features.movable_paths ? 1 : 0);
  offer({0x108, 1}, 1);  // indirect keys
  offer({0x1c3, 5}, std::countr_zero(max_message_bytes));
  offer({0x1fc, 4}, 1);  // the CQEs' version

  offer({0x21e, 1}, 1);  // atomics
  offer({0x27c, 4}, features.bond ? bond_links : 0);
  offer({0x334, 1}, features.ooo_dp ? 1 : 0);
  offer({0x383, 5}, 16);  // the logarithm of the most shared receive queues
  return reply;
}

Mailbox context_of(const Features& features, const Qp& qp) {
  const ibv_ah_attr& address = qp.attributes.ah_attr;
  Mailbox reply;
  // The firmware counts states as verbs does, but for these.
  reply.set(qpc::state, qp.state() == IBV_QPS_SQD ? 5 : qp.state());
  reply.set(qpc::data_in_order, features.data_in_order && !qp.places_out_of_order ? 1 : 0);
  reply.set(qpc::remote_number, qp.attributes.dest_qp_num);
  reply.set(qpc::port, qp.attributes.port_num);
  reply.set(qpc::gid_index, address.grh.sgid_index);
  std::ranges::copy(address.grh.dgid.raw, &reply.bytes[qpc::remote_gid_byte]);
  if (qp.is_on_ethernet) {
    reply.set(qpc::dscp, address.grh.traffic_class / 4);
    reply.set(qpc::source_port, qp.source_port);
    reply.set(qpc::ethernet_priority, address.sl);
  } else {
    reply.set(qpc::has_grh, address.is_global);
    reply.set(qpc::remote_lid, address.dlid);
    reply.set(qpc::traffic_class, address.grh.traffic_class);
    reply.set(qpc::service_level, address.sl);
  }
  return reply;
}

ib_uverbs_qp_dest destination_in(const Mailbox& command, bool is_on_ethernet) {
  const auto byte = [&](Field field) { return command.get<std::uint8_t>(field); };
  ib_uverbs_qp_dest path{.dlid = command.get<std::uint16_t>(qpc::remote_lid),
                         .sgid_index = byte(qpc::gid_index),
                         .traffic_class = is_on_ethernet
                                              ? static_cast<std::uint8_t>(4 * byte(qpc::dscp))
                                              : byte(qpc::traffic_class),
                         .sl = byte(is_on_ethernet ? qpc::ethernet_priority : qpc::service_level),
                         .is_global = is_on_ethernet ? std::uint8_t{1} : byte(qpc::has_grh),
                         .port_num = 1};
  std::copy_n(&command.bytes[qpc::remote_gid_byte], sizeof path.dgid, std::begin(path.dgid));
  return path;
}

}  // namespace perf_shim::nic

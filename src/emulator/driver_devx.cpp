// DEVX: firmware commands that the process writes itself, for rings in memory of its own.
#include <rdma/mlx5_user_ioctl_cmds.h>

#include "completions.hpp"
#include "driver.hpp"

namespace perf_shim::nic {
namespace {

enum Opcode : std::uint16_t {
  create_key_opcode = 0x200,
  create_cq_opcode = 0x400,
  create_qp_opcode = 0x500,
  to_init = 0x502,
  to_rtr = 0x503,
  to_rts = 0x504,
  stay_in_rts = 0x505,
  to_error = 0x507,
  to_reset = 0x50a,
  query_qp_opcode = 0x50b,
  create_shared_queue_opcode = 0x90c,
};

std::uint32_t handle_in(const Command& command, std::uint16_t id) {
  return static_cast<std::uint32_t>(command.value(id));
}

std::uint64_t address_in(Context& context, const Mailbox& in, Field memory, Field offset) {
  return object_at(context.user_memory, in.get(memory)) + in.get<std::uint64_t>(offset);
}

Cq* cq_numbered(Context& context, std::uint32_t number) {
  for (auto& [handle, cq] : context.cqs) {
    if (cq.number == number) return &cq;
  }
  refuse(EINVAL);
}

// Object 0 is nobody's.
std::uint32_t register_memory(Context& context, const Command& command) {
  const std::uint32_t handle = allocate_handle(context);
  context.user_memory[handle + 1] = command.value(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR);
  command.out(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, handle + 1);
  return handle;
}

std::uint32_t create_shared_queue(Context& context, const Mailbox& in, Mailbox& out) {
  const auto field = [](std::size_t first_bit, std::size_t bits) {
    return Field{0x280 + first_bit, bits};
  };
  const SharedQueue queue{
      .pd = in.get(field(0x48, 24)),
      .ring_address = address_in(context, in, field(0x160, 32), field(0x180, 64)),
      .record_address = address_in(context, in, field(0x140, 32), field(0x80, 64)),
      .slots = 1U << in.get(field(0x11b, 5)),
      .slot_bytes = 1U << in.get(field(0x10c, 4)),
      .is_cyclic = in.get(field(0, 4)) != 0};
  const std::uint32_t handle = allocate_handle(context);
  context.shared_queues[handle] = queue;
  out.set(object_number_field, shared_queue_number(handle));
  return handle;
}

// An indirect key. Its entries are taken to continue each other, as UCX's do.
Region region_in(const Mailbox& in) {
  const auto right = [&](std::size_t bit, std::uint32_t access) {
    return in.get({0x80 + bit, 1}) * access;
  };
  return {.pd = in.get({0xe8, 24}),
          .address = in.get<std::uint64_t>({0x8c0, 64}),
          .io_address = in.get<std::uint64_t>({0x100, 64}),
          .length = in.get<std::uint64_t>({0x140, 64}),
          .access = right(0x11, IBV_ACCESS_REMOTE_ATOMIC) | right(0x12, IBV_ACCESS_REMOTE_WRITE) |
                    right(0x13, IBV_ACCESS_REMOTE_READ) | right(0x14, IBV_ACCESS_LOCAL_WRITE)};
}

void give_rings(Qp& qp, const Mailbox& in) {
  constexpr std::uint32_t own_receives = 0;
  constexpr std::uint32_t shared_receives = 1;
  Context& context = *qp.context;
  qp.send_cq = cq_numbered(context, in.get(qpc::send_cq));
  qp.receive_cq = cq_numbered(context, in.get(qpc::receive_cq));
  qp.record_address = address_in(context, in, qpc::record_memory, qpc::record_offset);
  qp.receive_ring_address = address_in(context, in, {0x840, 32}, {0x800, 64});
  if (in.get(qpc::receive_type) == own_receives) {
    qp.receive_slots = 1U << in.get(qpc::log_receive_slots);
    qp.receive_slot_bytes = 16U << in.get(qpc::log_receive_stride);
  } else if (in.get(qpc::receive_type) == shared_receives) {
    qp.shared_queue =
        &object_at(context.shared_queues, in.get(qpc::shared_queue) - shared_queue_number(0));
  }
  qp.send_ring_address =
      qp.receive_ring_address + std::uint64_t{qp.receive_slots} * qp.receive_slot_bytes;
  qp.send_blocks = 1U << in.get(qpc::log_send_blocks);
}

void take_access(ibv_qp_attr& held, const Mailbox& in) {
  held.qp_access_flags |= in.get(qpc::allows_reads) * IBV_ACCESS_REMOTE_READ |
                          in.get(qpc::allows_writes) * IBV_ACCESS_REMOTE_WRITE |
                          in.get(qpc::allows_atomics) * IBV_ACCESS_REMOTE_ATOMIC;
}

}  // namespace

Driver::Gift Driver::run_devx_method(Context& context, const Command& command) {
  if (command.is(MLX5_IB_OBJECT_DEVX_ASYNC_EVENT_FD, MLX5_IB_METHOD_DEVX_ASYNC_EVENT_FD_ALLOC)) {
    context.new_channel = std::make_shared<CompletionChannel>();
    return {context.new_channel->reader(),
            command.value_address(MLX5_IB_ATTR_DEVX_ASYNC_EVENT_FD_ALLOC_HANDLE)};
  }
  if (command.is(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_OTHER)) {
    command.out(MLX5_IB_ATTR_DEVX_OTHER_CMD_OUT,
                capabilities(features_, command.in<Mailbox>(MLX5_IB_ATTR_DEVX_OTHER_CMD_IN)));
  } else if (command.is(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_QUERY_EQN)) {
    command.out(MLX5_IB_ATTR_DEVX_QUERY_EQN_DEV_EQN, std::uint32_t{1});
  } else if (command.is(MLX5_IB_OBJECT_DEVX, MLX5_IB_METHOD_DEVX_SUBSCRIBE_EVENT)) {
    subscribe(context, command);
  } else if (command.is(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG)) {
    command.out_handle(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, register_memory(context, command));
  } else if (command.is(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_DEREG)) {
    context.user_memory.erase(handle_in(command, MLX5_IB_ATTR_DEVX_UMEM_DEREG_HANDLE) + 1);
  } else if (command.is(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_CREATE)) {
    create_object(context, command);
  } else if (command.is(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_MODIFY)) {
    modify_object(object_at(context.qps, handle_in(command, MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE)),
                  command);
  } else if (command.is(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_QUERY)) {
    const Qp& qp = object_at(context.qps, handle_in(command, MLX5_IB_ATTR_DEVX_OBJ_QUERY_HANDLE));
    if (command.in<Mailbox>(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_IN).get(opcode_field) !=
        query_qp_opcode)
      refuse(EPROTONOSUPPORT);
    command.out(MLX5_IB_ATTR_DEVX_OBJ_QUERY_CMD_OUT, context_of(features_, qp));
  } else if (command.is(MLX5_IB_OBJECT_DEVX_OBJ, MLX5_IB_METHOD_DEVX_OBJ_DESTROY)) {
    destroy_object(context, handle_in(command, MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE));
  } else {
    refuse(EPROTONOSUPPORT);
  }
  return {};
}

// Any other object can be made and destroyed, and does nothing.
void Driver::create_object(Context& context, const Command& command) {
  const auto in = command.in<Mailbox>(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_IN);
  const std::uint32_t opcode = in.get(opcode_field);
  Mailbox out;
  std::uint32_t handle = 0;
  if (opcode == create_cq_opcode) {
    const auto field = [](std::size_t first_bit, std::size_t bits) {
      return Field{0x80 + first_bit, bits};
    };
    const Cq& cq =
        add_cq({.context = &context,
                .ring_address = address_in(context, in, {0x2c0, 32}, {0x280, 64}),
                .record_address = address_in(context, in, field(0x20, 32), field(0x1c0, 64)),
                .slots = 1U << in.get(field(0x63, 5)),
                .slot_bytes = 64U << in.get(field(0x8, 3)),
                .doorbell_page = in.get(field(0x68, 24)),
                .ignores_overrun = in.get(field(0xe, 1)) != 0});
    handle = cq.handle;
    out.set(object_number_field, cq.number);
  } else if (opcode == create_key_opcode) {
    const std::uint32_t index = keys_.allocate() >> 8U;
    handle = add_region(context, index << 8U | in.get({0xb8, 8}), region_in(in));
    out.set(object_number_field, index);
  } else if (opcode == create_qp_opcode) {
    if (in.get(qpc::transport) != 0) refuse(EOPNOTSUPP);
    Qp made{.context = &context,
            .user_index = in.get(qpc::user_index),
            .type = IBV_QPT_RC,
            .pd = in.get(qpc::pd),
            .doorbell_page = in.get(qpc::doorbell_page),
            .is_devx = true};
    // One without rings can be connected and queried all the same.
    if (in.get(qpc::record_memory) != 0) give_rings(made, in);
    const Qp& qp = add_qp(std::move(made));
    handle = qp.handle;
    out.set(object_number_field, qp.number);
  } else {
    handle = opcode == create_shared_queue_opcode ? create_shared_queue(context, in, out)
                                                  : allocate_handle(context);
  }
  command.out_handle(MLX5_IB_ATTR_DEVX_OBJ_CREATE_HANDLE, handle);
  command.out(MLX5_IB_ATTR_DEVX_OBJ_CREATE_CMD_OUT, out);
}

void Driver::modify_object(Qp& qp, const Command& command) {
  const auto in = command.in<Mailbox>(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN);
  const auto byte = [&](Field field) { return in.get<std::uint8_t>(field); };
  const auto require = [&](bool condition) {
    constexpr std::uint8_t bad_parameter = 3;
    command.out(MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_OUT, condition ? std::uint8_t{0} : bad_parameter);
    if (!condition) refuse(EREMOTEIO);
  };
  ibv_qp_attr& held = qp.attributes;
  require(in.get(object_number_field) == qp.number);
  switch (in.get(opcode_field)) {
    case to_init:
      require(qp.state() == IBV_QPS_RESET && byte(qpc::port) == 1);
      held.port_num = 1;
      take_access(held, in);
      return enter(qp, IBV_QPS_INIT);
    case to_rtr: {
      const ib_uverbs_qp_dest path = destination_in(in, port_.is_roce());
      require(qp.state() == IBV_QPS_INIT && byte(qpc::mtu) >= IBV_MTU_256 &&
              byte(qpc::mtu) <= IBV_MTU_4096 && (!features_.four_levels || path.sl < 4));
      held.dest_qp_num = in.get(qpc::remote_number);
      lead(qp, path, in.get<std::uint16_t>(qpc::source_port));
      held.path_mtu = in.get<ibv_mtu>(qpc::mtu);
      held.min_rnr_timer = byte(qpc::rnr_timer);
      take_access(held, in);
      return enter(qp, IBV_QPS_RTR);
    }
    case to_rts:
      require(qp.state() == IBV_QPS_RTR);
      held.max_rd_atomic = static_cast<std::uint8_t>(1U << byte(qpc::log_reads));
      held.retry_cnt = byte(qpc::retries);
      held.rnr_retry = byte(qpc::rnr_retries);
      held.timeout = byte(qpc::timeout);
      return enter(qp, IBV_QPS_RTS);
    case stay_in_rts: {
      const bool moves = in.get({0x87d, 1}) != 0;
      require(qp.state() == IBV_QPS_RTS && (!moves || features_.movable_paths));
      if (moves) qp.source_port = in.get<std::uint16_t>(qpc::source_port);
      return;
    }
    case to_error: return enter(qp, IBV_QPS_ERR);
    case to_reset: return enter(qp, IBV_QPS_RESET);
    default: require(false);
  }
}

// Whatever is asked for, a CQ tells of completions and a QP of its last receive.
void Driver::subscribe(Context& context, const Command& command) {
  const auto channel =
      object_at(context.channels,
                static_cast<int>(command.value(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_FD_HANDLE)));
  const std::uint64_t cookie = command.value(MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_COOKIE);
  const std::uint32_t handle = handle_in(command, MLX5_IB_ATTR_DEVX_SUBSCRIBE_EVENT_OBJ_HANDLE);
  if (const auto qp = context.qps.find(handle); qp != context.qps.end()) {
    qp->second.channel = channel;
    qp->second.user_handle = cookie;
    return;
  }
  Cq& cq = object_at(context.cqs, handle);
  engine_.remove(cq);
  cq.channel = channel;
  cq.user_handle = cookie;
  engine_.add(cq);
}

void Driver::destroy_object(Context& context, std::uint32_t handle) {
  if (context.qps.contains(handle)) return erase(context.qps.at(handle));
  if (context.region_keys.contains(handle)) return erase_region(context, handle);
  if (context.cqs.contains(handle)) return erase(context.cqs.at(handle));
  if (context.shared_queues.contains(handle)) erase_shared_queue(context, handle);
}

}  // namespace perf_shim::nic

// The ibv_wr_* calls.
#include <cstring>

#include "perf_shim/interpose/hooks.hpp"

namespace perf_shim {
namespace {

Builder& builder_of(ibv_qp_ex* qp) { return *behind<QueuePair>(&qp->qp_base).builder; }

[[gnu::always_inline]] inline bool start_forwarding(ibv_qp_ex* qp) {
  Visitor::Place* place = tag_of(&qp->qp_base).enter_if_vacant(qp, &Visitor::batch);
  if (place == nullptr) [[unlikely]]
    return false;
  Builder& builder = builder_of(qp);
  builder.place = place;
  builder.provider().wr_start(qp);
  return true;
}

[[gnu::noinline]] void start_with_lock(ibv_qp_ex* qp) {
  auto& pair = behind<QueuePair>(&qp->qp_base);
  pair.queue.favour_caller_if_passing();
  if (start_forwarding(qp)) return;
  pair.queue.lock_builder_fields();
  pair.builder->start_recording();
}

void start_batch(ibv_qp_ex* qp) {
  if (!start_forwarding(qp)) [[unlikely]]
    start_with_lock(qp);
}

void stop_forwarding(QueuePair& pair, ibv_qp_ex* qp) {
  if (!pair.builder->is_forwarding()) return;
  pair.builder->provider().wr_abort(qp);
  pair.queue.sender().builder_fields().lock.lock();
  Visitor::leave(*pair.builder->place);
  pair.builder->start_recording();
}

void abort_batch(ibv_qp_ex* qp) {
  stop_forwarding(behind<QueuePair>(&qp->qp_base), qp);
  builder_of(qp).finish_recording();
}

[[gnu::noinline]] int complete_with_lock(ibv_qp_ex* qp) {
  auto& pair = behind<QueuePair>(&qp->qp_base);
  stop_forwarding(pair, qp);
  const SendQueue::Posted posted = post_with_retries(pair, [&] { return pair.builder->post(); });
  pair.builder->finish_recording();
  return attended(pair, posted);
}

[[gnu::noinline]] int complete_any(ibv_qp_ex* qp) {
  Builder& builder = builder_of(qp);
  const std::optional<int> error = builder.pass();
  if (!error) return complete_with_lock(qp);
  builder.forget();
  Visitor::leave(*builder.place);
  return *error;
}

// The provider has no reason to refuse one small request that fits, and its own lock keeps other
// threads behind it.
int complete_batch(ibv_qp_ex* qp) {
  auto& pair = behind<QueuePair>(&qp->qp_base);
  Builder& builder = *pair.builder;
  if (!builder.forwards_one_request() ||
      !pair.queue.admission().admit_small(builder.newest(), pair.meter)) [[unlikely]] {
    return complete_any(qp);
  }
  builder.forget_lone_sge();
  Visitor::leave(*builder.place);
  return builder.provider().wr_complete(qp);
}

// Each call is recorded, and then goes to the provider if its batch is being forwarded.
template <auto Call, auto Record>
void hook_setter(ibv_qp_ex* qp) {
  replace_if_present(qp->*Call, [](ibv_qp_ex* self, auto... arguments) {
    Builder& builder = builder_of(self);
    (builder.*Record)(arguments...);
    (builder.onward().*Call)(self, arguments...);
  });
}

template <auto Call, ibv_wr_opcode Opcode, auto Fill, bool HasGrown = false, class... Arguments>
[[gnu::noinline]] void add_request(ibv_qp_ex* qp, Arguments... arguments) {
  Builder& builder = builder_of(qp);
  if constexpr (HasGrown) {
    builder.grow();
  } else if (!builder.has_room()) [[unlikely]] {
    return add_request<Call, Opcode, Fill, true>(qp, arguments...);
  }
  Fill(builder.add(*qp, Opcode), arguments...);
  (builder.onward().*Call)(qp, arguments...);
}

template <auto Call, ibv_wr_opcode Opcode, auto Fill>
void hook_request(ibv_qp_ex* qp) {
  replace_if_present(qp->*Call, add_request<Call, Opcode, Fill>);
}

void fill_nothing(ibv_send_wr& /*wr*/) {}

void fill_rdma(ibv_send_wr& wr, std::uint32_t rkey, std::uint64_t address) {
  wr.wr.rdma = {address, rkey};
}

// The immediate and the key to invalidate share a field.
void fill_word(ibv_send_wr& wr, std::uint32_t word) { wr.invalidate_rkey = word; }

void fill_rdma_and_word(ibv_send_wr& wr, std::uint32_t rkey, std::uint64_t address, __be32 word) {
  fill_rdma(wr, rkey, address);
  fill_word(wr, word);
}

void fill_swap(ibv_send_wr& wr, std::uint32_t rkey, std::uint64_t address, std::uint64_t compare,
               std::uint64_t swap) {
  wr.wr.atomic = {address, compare, swap, rkey};
}

void fill_addition(ibv_send_wr& wr, std::uint32_t rkey, std::uint64_t address,
                   std::uint64_t addend) {
  fill_swap(wr, rkey, address, addend, 0);
}

void add_atomic_write(ibv_qp_ex* qp, std::uint32_t rkey, std::uint64_t address, const void* data) {
  Builder& builder = builder_of(qp);
  if (!builder.has_room()) builder.grow();
  std::uint64_t value = 0;
  std::memcpy(&value, data, sizeof value);
  fill_swap(builder.add(*qp, atomic_write::opcode), rkey, address, 0, value);
  if (builder.is_forwarding()) builder.provider_atomic_write()(qp, rkey, address, data);
}

void fill_bind(ibv_send_wr& wr, ibv_mw* window, std::uint32_t rkey, const ibv_mw_bind_info* bind) {
  wr.bind_mw = {window, rkey, *bind};
  wr.invalidate_rkey = window->rkey;  // which the application may update before it completes
}

// Each request has one setter, so an unmanaged QP counts there.
const ibv_qp_ex& counted(ibv_qp_ex* qp, std::uint64_t bytes) {
  auto& unmanaged = behind<UnmanagedQp>(&qp->qp_base);
  unmanaged.count(std::exchange(unmanaged.next_direction, Direction::outbound), bytes);
  return unmanaged.provider;
}

template <class Entry>
std::uint64_t total_length(const Entry* entries, std::size_t count) {
  std::uint64_t bytes = 0;
  for (const Entry& entry : std::span(entries, count)) bytes += entry.length;
  return bytes;
}

}  // namespace

void hook_builders(ibv_qp_ex* qp, std::uint64_t operations) {
  qp->wr_start = start_batch;
  qp->wr_abort = abort_batch;
  qp->wr_complete = complete_batch;

  hook_request<&ibv_qp_ex::wr_rdma_write, IBV_WR_RDMA_WRITE, fill_rdma>(qp);
  hook_request<&ibv_qp_ex::wr_rdma_read, IBV_WR_RDMA_READ, fill_rdma>(qp);
  hook_request<&ibv_qp_ex::wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM, fill_rdma_and_word>(qp);
  hook_request<&ibv_qp_ex::wr_send, IBV_WR_SEND, fill_nothing>(qp);
  hook_request<&ibv_qp_ex::wr_send_imm, IBV_WR_SEND_WITH_IMM, fill_word>(qp);
  hook_request<&ibv_qp_ex::wr_send_inv, IBV_WR_SEND_WITH_INV, fill_word>(qp);
  hook_request<&ibv_qp_ex::wr_local_inv, IBV_WR_LOCAL_INV, fill_word>(qp);
  hook_request<&ibv_qp_ex::wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP, fill_swap>(qp);
  hook_request<&ibv_qp_ex::wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD, fill_addition>(qp);
  hook_request<&ibv_qp_ex::wr_bind_mw, IBV_WR_BIND_MW, fill_bind>(qp);
  if ((operations & atomic_write::operation) != 0)
    replace_if_present(atomic_write::call_of(qp), add_atomic_write);

  hook_setter<&ibv_qp_ex::wr_set_sge, &Builder::set_sge>(qp);
  hook_setter<&ibv_qp_ex::wr_set_sge_list, &Builder::set_sge_list>(qp);
  hook_setter<&ibv_qp_ex::wr_set_inline_data, &Builder::set_inline_data>(qp);
  hook_setter<&ibv_qp_ex::wr_set_inline_data_list, &Builder::set_inline_data_list>(qp);
}

void hook_setters(ibv_qp_ex* qp, UnmanagedQp& unmanaged) {
  std::memcpy(&unmanaged.provider, qp, atomic_write::call_offset);
  replace_if_present(qp->wr_rdma_read, [](ibv_qp_ex* self, auto... arguments) {
    auto& own = behind<UnmanagedQp>(&self->qp_base);
    own.next_direction = Direction::inbound;
    own.provider.wr_rdma_read(self, arguments...);
  });
  replace_if_present(qp->wr_set_sge, [](ibv_qp_ex* self, auto lkey, auto address, auto length) {
    counted(self, length).wr_set_sge(self, lkey, address, length);
  });
  replace_if_present(qp->wr_set_sge_list, [](ibv_qp_ex* self, auto count, auto sges) {
    counted(self, total_length(sges, count)).wr_set_sge_list(self, count, sges);
  });
  replace_if_present(qp->wr_set_inline_data, [](ibv_qp_ex* self, auto data, auto length) {
    counted(self, length).wr_set_inline_data(self, data, length);
  });
  replace_if_present(qp->wr_set_inline_data_list, [](ibv_qp_ex* self, auto count, auto buffers) {
    counted(self, total_length(buffers, count)).wr_set_inline_data_list(self, count, buffers);
  });
}

}  // namespace perf_shim

// Which QPs we manage, and how they are made.
#include <algorithm>

#include "perf_shim/interpose/client.hpp"
#include "perf_shim/provider/owned.hpp"
#include "perf_shim/verbs/data_path.hpp"
#include "perf_shim/verbs/device.hpp"

namespace perf_shim {
namespace {

// MLX5DV_QP_CREATE_OOO_DP, which older headers lack.
constexpr std::uint32_t out_of_order_flag = 1U << 7U;

bool is_within(std::uint64_t bits, std::uint64_t known) { return (bits & ~known) == 0; }

bool has_only_known_features(const QpRequest& request) {
  constexpr std::uint64_t operations = (IBV_QP_EX_WITH_TSO - 1) | IBV_QP_EX_WITH_ATOMIC_WRITE;
  const ibv_qp_init_attr_ex& asked = request.attributes;
  const mlx5dv_qp_init_attr vendor = request.vendor.value_or(mlx5dv_qp_init_attr{});
  return asked.pd != nullptr && asked.create_flags == 0 &&
         is_within(asked.comp_mask, IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
                                        IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
         is_within(asked.send_ops_flags, operations) && vendor.send_ops_flags == 0 &&
         is_within(vendor.comp_mask, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS |
                                         MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS) &&
         is_within(vendor.create_flags, MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE |
                                            MLX5DV_QP_CREATE_PACKET_BASED_CREDIT_MODE |
                                            out_of_order_flag);
}

QpRequest request_for(ibv_pd* pd, const ibv_qp_init_attr& plain) {
  return {.attributes = {.qp_context = plain.qp_context,
                         .send_cq = plain.send_cq,
                         .recv_cq = plain.recv_cq,
                         .srq = plain.srq,
                         .cap = plain.cap,
                         .qp_type = plain.qp_type,
                         .sq_sig_all = plain.sq_sig_all,
                         .comp_mask = IBV_QP_INIT_ATTR_PD,
                         .pd = pd}};
}

// ibv_qp_to_qp_ex reads past the end of some providers' plain QPs.
ibv_qp_ex* builders_of(ibv_qp* qp, const QpRequest& request) {
  return request.has_builders() ? real_verbs().qp_to_qp_ex(qp) : nullptr;
}

// A field that its mask does not name may hold anything, or lie beyond the caller's structure.
template <class T>
T field_if(std::uint64_t mask, std::uint64_t bit, const T& field) {
  return (mask & bit) != 0 ? field : T{};
}

}  // namespace

ibv_qp* Device::create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return create(request_for(pd, *attributes), attributes->cap,
                [&] { return real_verbs().create_qp(pd, attributes); });
}

ibv_qp* Device::create_extended_qp(ibv_qp_init_attr_ex* attributes,
                                   const mlx5dv_qp_init_attr* vendor,
                                   const CreateQp& create_unmanaged) {
  const std::uint32_t mask = attributes->comp_mask;
  QpRequest request = request_for(field_if(mask, IBV_QP_INIT_ATTR_PD, attributes->pd),
                                  *reinterpret_cast<ibv_qp_init_attr*>(attributes));
  request.create_extended = provider_.create_qp_ex;
  request.attributes.comp_mask = mask;
  request.attributes.create_flags =
      field_if(mask, IBV_QP_INIT_ATTR_CREATE_FLAGS, attributes->create_flags);
  request.attributes.send_ops_flags =
      field_if(mask, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, attributes->send_ops_flags);
  if (vendor != nullptr) {
    const std::uint64_t named = vendor->comp_mask;
    // With ALLOW_SCATTER_TO_CQE, the CPU would copy a short last piece of a READ, even to a GPU.
    request.vendor = {.comp_mask = named,
                      .create_flags = field_if(named, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                               vendor->create_flags) &
                                      ~unsigned{MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE},
                      .send_ops_flags = field_if(named, MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
                                                 vendor->send_ops_flags)};
  }
  return create(request, attributes->cap, create_unmanaged);
}

ibv_qp* Device::create(const QpRequest& request, ibv_qp_cap& caps,
                       const CreateQp& create_unmanaged) {
  if (const auto obstacle = obstacle_to_managing(request)) {
    return pass_through(create_unmanaged(), request, *obstacle);
  }
  try {
    return create_managed_qp(request, caps);
  } catch (const std::exception& error) {
    // If the request itself is wrong, this gives the provider's own error.
    return pass_through(create_unmanaged(), request, {error.what()});
  }
}

std::optional<Obstacle> Device::obstacle_to_managing(const QpRequest& request) {
  const ibv_qp_init_attr_ex& asked = request.attributes;
  if (asked.qp_type == IBV_QPT_DRIVER || asked.qp_type == IBV_QPT_RAW_PACKET) {
    return Obstacle{"the traffic of DC and raw QPs is not seen", "use RC for bulk transfers"};
  }
  if (asked.qp_type != IBV_QPT_RC) {
    return Obstacle{only_rc_is_scheduled, "use RC for bulk transfers", false};
  }
  if (asked.cap.max_send_wr == 0 || asked.send_cq == nullptr) {
    return Obstacle{.reason = "it has no send queue", .may_hide_bulk = false};
  }
  if (!has_only_known_features(request)) {
    return Obstacle{"it has vendor operations or creation flags that the shim does not know",
                    "create it with the standard operations only"};
  }
  if (request.has_builders() && asked.cap.max_send_sge == 0) {
    return Obstacle{"it has no scatter list", "ask for one SGE", false};
  }
  if (asked.cap.max_send_sge > Batch::sge_capacity) {
    return Obstacle{"its scatter lists are too long", "ask for at most 128 SGEs"};
  }
  if (runtime_.provider_locks_are_off() || is_thread_domain(asked.pd)) {
    return locks_are_off;
  }
  const CompletionQueue* send_cq = find(asked.send_cq);
  if (send_cq == nullptr) {
    const std::lock_guard guard(supervisor_.mutex());
    const auto known = obstacles_.find(asked.send_cq);
    return known != obstacles_.end() ? known->second : Obstacle{"its CQ was made without the shim"};
  }
  return send_cq->is_exposed() ? std::optional(direct_access) : std::nullopt;
}

ibv_qp* Device::pass_through(ibv_qp* qp, const QpRequest& request, const Obstacle& obstacle) {
  if (qp == nullptr) return nullptr;
  const std::lock_guard guard(supervisor_.mutex());
  finish_departure_of(qp->qp_num);
  count_unmanaged_qp(obstacle);
  // The others send nothing, or have no handle of their own.
  const std::array counted_types{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND};
  if (std::ranges::count(counted_types, qp->qp_type) == 0) return qp;
  try {
    passed_table_.set(qp->handle, nullptr);
    auto owned = std::make_unique<PassedQp>();
    PassedQp* passed = owned.get();
    passed->max_sges = std::max(request.attributes.cap.max_send_sge, 1U);
    passed_qps_.emplace(passed, std::move(owned));
    passed_table_.set(qp->handle, passed);
    if (ibv_qp_ex* extended = builders_of(qp, request)) hook_setters(extended, *passed);
  } catch (const std::exception&) {
    return qp;  // it works all the same, uncounted
  }
  return qp;
}

ibv_qp* Device::create_managed_qp(const QpRequest& request, ibv_qp_cap& caps) {
  {
    const std::lock_guard guard(supervisor_.mutex());
    supervisor_.start();
  }
  const NativeCaps native = native_caps(request);
  // One more for the last piece of a failed request, which flushes after its slot was freed.
  const std::uint32_t own_slots = native.depth + 1;
  QpRequest enlarged = request;
  std::uint32_t& slots = enlarged.attributes.cap.max_send_wr = own_slots + backend().extra_slots();
  enlarged.attributes.sq_sig_all = 0;
  Owned<ibv_qp> qp = own(backend().create_qp(enlarged), "cannot enlarge its send queue");

  SendQueue::Shape shape{.caps = native.at_creation,
                         .extra_slots = std::min(slots - own_slots, Headroom::capacity / 2),
                         .operations = request.attributes.send_ops_flags,
                         .signal_all = request.attributes.sq_sig_all != 0,
                         .split_rule = split_rule_for(request),
                         .traits = traits_};
  shape.caps.max_send_wr = native.depth;
  CompletionQueue& send_cq = *find(request.attributes.send_cq);
  auto owned = std::make_unique<QueuePair>(backend().make_sender(qp.get(), provider_.ops.post_send),
                                           shape, send_cq.headroom(), send_cq, backend());
  QueuePair* pair = owned.get();
  ibv_qp_ex* extended = builders_of(qp.get(), request);
  if (extended != nullptr) pair->builder = std::make_unique<Builder>(extended, pair->queue);

  const std::lock_guard guard(supervisor_.mutex());
  finish_departure_of(qp->qp_num);
  qp_table_.set(qp->handle, nullptr);
  qps_[pair].pair = std::move(owned);
  try {
    send_cq.add(*pair);
  } catch (const std::bad_alloc&) {
    qps_.erase(pair);
    throw;
  }
  qp_table_.set(qp->handle, pair);
  qp_shortcuts.add(qp.get(), pair);
  if (extended != nullptr) hook_builders(extended, shape.operations);
  runtime_.tally().count_managed_qp(backend().name());
  caps = native.at_creation;
  return qp.release();
}

SplitRule Device::split_rule_for(const QpRequest& request) {
  const SplitImmediate setting = runtime_.settings().split_immediate;
  const Recognition maker = recognise_client(request.attributes);
  const bool is_out_of_order =
      request.vendor && (request.vendor->create_flags & out_of_order_flag) != 0;
  if (maker.client != Client::unknown) {
    const bool is_safe = maker.client == Client::nccl || maker.client == Client::gloo;
    const bool splits =
        setting == SplitImmediate::automatic ? is_safe : setting == SplitImmediate::yes;
    runtime_.tally().note_client(maker.name, maker.reason, splits && !is_out_of_order);
  }
  return {setting, maker.client, is_out_of_order};
}

// Providers round each in their own way, so we ask, once per shape.
Device::NativeCaps Device::native_caps(QpRequest request) {
  const ibv_qp_init_attr_ex& asked = request.attributes;
  const ibv_qp_cap& caps = asked.cap;
  const std::array<std::uint64_t, 8> key{
      caps.max_send_wr,
      caps.max_recv_wr,
      caps.max_send_sge,
      caps.max_recv_sge,
      caps.max_inline_data,
      asked.srq != nullptr ? 1U : 0U,
      asked.comp_mask,
      asked.send_ops_flags |
          (request.vendor ? std::uint64_t{request.vendor->create_flags} << 32U : 0)};
  std::unique_lock guard(supervisor_.mutex());
  if (const auto known = native_caps_.find(key); known != native_caps_.end()) return known->second;
  guard.unlock();
  ibv_qp_attr unused{};
  ibv_qp_init_attr queried{};
  real_verbs().query_qp(own(request.create(), "cannot create it").get(), &unused, IBV_QP_CAP,
                        &queried);
  guard.lock();
  return native_caps_[key] = {caps, std::max(caps.max_send_wr, queried.cap.max_send_wr)};
}

Backend& Device::backend() {
  const std::lock_guard guard(backend_mutex_);
  if (!backend_) backend_ = runtime_.backends().choose(context_);
  return *backend_;
}

}  // namespace perf_shim

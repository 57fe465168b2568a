// Which QPs we manage, and how they are made.
#include <algorithm>
#include <cstring>

#include "perf_shim/interpose/client.hpp"
#include "perf_shim/interpose/device.hpp"

namespace perf_shim {
namespace {

// MLX5DV_QP_CREATE_OOO_DP, which older headers lack.
constexpr std::uint32_t out_of_order_flag = 1U << 7U;

bool is_within(std::uint64_t bits, std::uint64_t known) { return (bits & ~known) == 0; }

bool has_only_known_features(const QpRequest& request) {
  constexpr std::uint64_t operations = (IBV_QP_EX_WITH_TSO - 1) | atomic_write::operation;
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
  QpRequest request{.attributes = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd}};
  // The extended attributes begin with the plain ones, and then fill their padding.
  std::memcpy(&request.attributes, &plain, offsetof(ibv_qp_init_attr_ex, comp_mask));
  return request;
}

// ibv_qp_to_qp_ex reads past the end of some providers' plain QPs.
ibv_qp_ex* builders_of(ibv_qp* qp, const QpRequest& request) {
  return request.has_builders() ? real_verbs().qp_to_qp_ex(qp) : nullptr;
}

// Pieces take the slots that their waiting requests leave empty, so only a short queue needs more.
// A NIC pins them, so it at most doubles, beyond the page that any queue takes.
std::uint32_t slots_for(std::uint32_t depth) {
  return depth >= 512 ? depth : std::max({2 * depth, std::min(4 * depth, 64U), 32U});
}

// A field that its mask does not name may hold anything, or lie beyond the caller's structure.
template <class T>
T field_if(std::uint64_t mask, std::uint64_t bit, const T& field) {
  return (mask & bit) != 0 ? field : T{};
}

// With ALLOW_SCATTER_TO_CQE, the CPU would copy a short last piece of a READ, even to a GPU.
mlx5dv_qp_init_attr named_fields(const mlx5dv_qp_init_attr& vendor) {
  const std::uint64_t mask = vendor.comp_mask;
  return {.comp_mask = mask,
          .create_flags =
              field_if(mask, MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, vendor.create_flags) &
              ~unsigned{MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE},
          .send_ops_flags =
              field_if(mask, MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS, vendor.send_ops_flags)};
}

}  // namespace

ibv_qp* Device::create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return create(request_for(pd, *attributes), attributes->cap,
                [&] { return real_verbs().create_qp(pd, attributes); });
}

ibv_qp* Device::create_extended_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                                   std::optional<mlx5dv_qp_init_attr*> vendor) {
  const std::uint32_t mask = attributes->comp_mask;
  QpRequest request = request_for(field_if(mask, IBV_QP_INIT_ATTR_PD, attributes->pd),
                                  *reinterpret_cast<ibv_qp_init_attr*>(attributes));
  request.create_extended = provider_create_qp_;
  request.attributes.comp_mask = mask;
  request.attributes.create_flags =
      field_if(mask, IBV_QP_INIT_ATTR_CREATE_FLAGS, attributes->create_flags);
  request.attributes.send_ops_flags =
      field_if(mask, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, attributes->send_ops_flags);
  if (vendor) request.vendor = *vendor != nullptr ? named_fields(**vendor) : mlx5dv_qp_init_attr{};
  return create(request, attributes->cap, [&] {
    return vendor ? real_mlx5dv().create_qp(context, attributes, *vendor)
                  : provider_create_qp_(context, attributes);
  });
}

ibv_qp* Device::create(const QpRequest& request, ibv_qp_cap& caps, const auto& create_as_asked) {
  if (is_inherited()) {
    count_unmanaged_qp({});
    return create_as_asked();
  }
  if (auto route = request.attributes.qp_type == IBV_QPT_RC ? Adoption::take() : nullptr)
    return adopt(create_as_asked(), caps, std::move(route));
  if (const auto obstacle = obstacle_to_managing(request)) {
    return pass_through(create_as_asked(), request, caps, *obstacle);
  }
  try {
    return create_managed_qp(request, caps);
  } catch (const std::exception& error) {
    // If the request itself is wrong, this gives the provider's own error.
    return pass_through(create_as_asked(), request, caps, {error.what()});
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
  if (auto obstacle = obstacle_of(asked.pd)) return obstacle;
  const CompletionQueue* send_cq = filter_of(asked.send_cq);
  if (send_cq == nullptr)
    return obstacle_of(asked.send_cq).value_or(Obstacle{"its CQ was made without the shim"});
  return send_cq->is_exposed() ? std::optional(direct_access) : std::nullopt;
}

// Needs the supervisor's mutex. Throws std::bad_alloc.
Device::QpRecord& Device::add_record(ibv_qp* qp, const ibv_qp_cap& caps) {
  // The kernel can reuse a number while another thread is still clearing up after its last owner.
  for (auto& [gone, departure] : departures_) {
    if (departure.number == qp->qp_num) departure.depart();
  }
  // An XRC QP lacks one or both, and their fields may hold anything.
  const bool receives = qp->qp_type != IBV_QPT_XRC_SEND && qp->qp_type != IBV_QPT_XRC_RECV;
  QpRecord& record = qps_[qp] = {
      .number = qp->qp_num,
      .send = {qp->qp_type != IBV_QPT_XRC_RECV ? filter_of(qp->send_cq) : nullptr,
               caps.max_send_wr + 1},
      .receive = {
          receives ? filter_of(qp->recv_cq) : nullptr,
          1 + (qp->srq != nullptr ? attributes_.max_srq_wr : std::int64_t{caps.max_recv_wr})}};
  for (const auto& [cq, entries] : {record.send, record.receive}) {
    if (cq != nullptr) cq->note_queue(entries);
  }
  return record;
}

ibv_qp* Device::pass_through(ibv_qp* qp, const QpRequest& request, const ibv_qp_cap& caps,
                             const Obstacle& obstacle) try {
  if (qp == nullptr) return nullptr;
  const std::lock_guard guard(supervisor_.mutex());
  count_unmanaged_qp(obstacle);
  auto unmanaged = std::make_unique<UnmanagedQp>(request.attributes.cap.max_send_sge);
  QpRecord& record = add_record(qp, caps);
  record.unmanaged = std::move(unmanaged);
  // The others send nothing that we can read.
  const std::array counted_types{IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND};
  if (std::ranges::count(counted_types, qp->qp_type) == 0) return qp;
  tag_of(qp).object = record.unmanaged.get();
  if (ibv_qp_ex* extended = builders_of(qp, request)) hook_setters(extended, *record.unmanaged);
  return qp;
} catch (const std::bad_alloc&) {
  return qp;  // it works all the same, uncounted
}

ibv_qp* Device::adopt(ibv_qp* qp, const ibv_qp_cap& caps, std::shared_ptr<Route> route) try {
  if (qp == nullptr) return nullptr;
  auto unused = std::make_unique<UnmanagedQp>(0);
  const std::lock_guard guard(supervisor_.mutex());
  QpRecord& record = add_record(qp, caps);
  record.unmanaged = std::move(unused);
  record.route = std::move(route);
  runtime_.tally.count_managed_qp();
  return qp;
} catch (const std::bad_alloc&) {
  return qp;
}

// `shape` comes with the application's depth, and leaves with what the provider gave.
Owned<ibv_qp> Device::create_with_extra_slots(const QpRequest& request, Backlog::Shape& shape) {
  const std::uint32_t depth = shape.provider_slots;
  Owned<ibv_qp> qp;
  for (const std::uint32_t slots : {slots_for(depth), depth}) {
    QpRequest enlarged = request;
    if (slots > depth) enlarged.attributes.cap.max_send_wr = slots;
    qp.reset(backend().create_qp(enlarged));
    shape.provider_slots = std::max(enlarged.attributes.cap.max_send_wr, slots);
    if (qp) break;
  }
  return own(qp.release(), "cannot create it for the back end");
}

ibv_qp* Device::create_managed_qp(const QpRequest& request, ibv_qp_cap& caps) {
  {
    const std::lock_guard guard(supervisor_.mutex());
    supervisor_.start();
  }
  const NativeCaps native = native_caps(request);
  SendQueue::Shape shape{.caps = native.at_creation,
                         .provider = {.provider_slots = native.depth,
                                      .signals_all = request.attributes.sq_sig_all != 0},
                         .operations = request.attributes.send_ops_flags,
                         .traits = traits_};
  shape.caps.max_send_wr = native.depth;
  Owned<ibv_qp> qp = create_with_extra_slots(request, shape.provider);
  CompletionQueue& send_cq = *filter_of(request.attributes.send_cq);
  auto pair = std::make_unique<QueuePair>(
      backend().make_sender(qp.get(), provider_.post_send, traits_), shape, split_rule_for(request),
      send_cq.headroom(), send_cq, backend());
  ibv_qp_ex* extended = builders_of(qp.get(), request);
  if (extended != nullptr) pair->builder.emplace(extended, pair->queue);

  const std::lock_guard guard(supervisor_.mutex());
  QpRecord& record = add_record(qp.get(), shape.caps);
  try {
    send_cq.add(*pair);
  } catch (const std::bad_alloc&) {
    record.depart();
    qps_.erase(qp.get());
    throw;
  }
  tag_of(qp.get()).object = pair.get();
  record.pair = std::move(pair);
  if (extended != nullptr) hook_builders(extended, shape.operations);
  runtime_.tally.count_managed_qp();
  caps = native.at_creation;
  return qp.release();
}

SplitRule Device::split_rule_for(const QpRequest& request) {
  const SplitImmediate setting = runtime_.settings.split_immediate;
  const Recognition maker = recognise_client(request.attributes);
  const bool is_out_of_order = (request.vendor_flags() & out_of_order_flag) != 0;
  if (maker.client != Client::unknown) {
    const bool is_safe = maker.client == Client::nccl || maker.client == Client::gloo;
    const bool splits =
        setting == SplitImmediate::automatic ? is_safe : setting == SplitImmediate::yes;
    runtime_.tally.note_client(maker.name, maker.reason, splits && !is_out_of_order);
  }
  return {setting, maker.client, is_out_of_order};
}

// Providers round each in their own way, so we ask, once per shape.
Device::NativeCaps Device::native_caps(QpRequest request) {
  const ibv_qp_init_attr_ex& asked = request.attributes;
  const ibv_qp_cap& caps = asked.cap;
  const std::array<std::uint64_t, 9> key{
      caps.max_send_wr,  caps.max_recv_wr,     caps.max_send_sge,
      caps.max_recv_sge, caps.max_inline_data, asked.srq != nullptr ? 1U : 0U,
      asked.comp_mask,   asked.send_ops_flags, request.vendor_flags()};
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
  if (backend_) return *backend_;
  // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): it loses track of the unique_ptr
  std::unique_ptr<Backend> chosen = runtime_.backends.choose(context_, supervisor_.backstop());
  const std::lock_guard supervisor_guard(supervisor_.mutex());
  supervisor_.add(chosen.get());
  backend_ = std::move(chosen);
  return *backend_;
}

}  // namespace perf_shim

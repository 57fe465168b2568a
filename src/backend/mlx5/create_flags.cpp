#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5-abi.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "perf_shim/backend/mlx5/raw_queue.hpp"

namespace perf_shim::mlx5 {
namespace {

constexpr std::uint64_t create_qp_command =
    IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_CREATE_QP;

ib_uverbs_attr* find(ib_uverbs_ioctl_hdr& command, std::uint16_t id) {
  const std::span attributes(&command.attrs[0], command.num_attrs);
  const auto found = std::ranges::find(attributes, id, &ib_uverbs_attr::attr_id);
  return found == attributes.end() ? nullptr : &*found;
}

// An attribute of up to eight bytes holds its value; a longer one, and any output, its address.
std::uint64_t value_of(ib_uverbs_ioctl_hdr& command, std::uint16_t id) {
  const ib_uverbs_attr* attribute = find(command, id);
  return attribute != nullptr ? attribute->data : 0;
}

// For the attributes that the kernel requires.
template <class T>
T& target_of(ib_uverbs_ioctl_hdr& command, std::uint16_t id) {
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.UndefReturn): so it is there
  return *reinterpret_cast<T*>(value_of(command, id));
}

ib_uverbs_attr attribute_of(std::uint16_t id, std::uint16_t length, std::uint64_t data) {
  ib_uverbs_attr attribute{.attr_id = id, .len = length, .flags = UVERBS_ATTR_F_MANDATORY};
  attribute.data = data;
  return attribute;
}

template <class T>
ib_uverbs_attr pointing_at(std::uint16_t id, T& object) {
  return attribute_of(id, sizeof object, reinterpret_cast<std::uintptr_t>(&object));
}

// Only for the QPs that we create: RC, on a PD, with no flags of their own. Refusing the method
// instead would make libibverbs use the older command for all of the context's QPs.
int create_by_older_command(Ioctl next_ioctl, int descriptor, ib_uverbs_ioctl_hdr& method,
                            std::uint32_t flags) {
  const auto handle = [&](std::uint16_t id) {
    return static_cast<std::uint32_t>(value_of(method, id));
  };
  const auto& asked = target_of<ib_uverbs_qp_cap>(method, UVERBS_ATTR_CREATE_QP_CAP);
  ib_uverbs_ex_create_qp request{
      .user_handle = value_of(method, UVERBS_ATTR_CREATE_QP_USER_HANDLE),
      .pd_handle = handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE),
      .send_cq_handle = handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE),
      .recv_cq_handle = handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
      .srq_handle = handle(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE),
      .max_send_wr = asked.max_send_wr,
      .max_recv_wr = asked.max_recv_wr,
      .max_send_sge = asked.max_send_sge,
      .max_recv_sge = asked.max_recv_sge,
      .max_inline_data = asked.max_inline_data,
      .qp_type = IB_UVERBS_QPT_RC,
      .is_srq =
          static_cast<std::uint8_t>(find(method, UVERBS_ATTR_CREATE_QP_SRQ_HANDLE) != nullptr),
      .create_flags = flags,
  };
  ib_uverbs_ex_create_qp_resp response{};

  std::array<ib_uverbs_attr, 5> attributes{
      attribute_of(UVERBS_ATTR_WRITE_CMD, sizeof create_qp_command, create_qp_command),
      pointing_at(UVERBS_ATTR_CORE_IN, request), pointing_at(UVERBS_ATTR_CORE_OUT, response)};
  std::uint16_t count = 3;
  for (const std::uint16_t id : {UVERBS_ATTR_UHW_IN, UVERBS_ATTR_UHW_OUT}) {
    if (const ib_uverbs_attr* driver_data = find(method, id)) attributes[count++] = *driver_data;
  }
  const ib_uverbs_ioctl_hdr header{
      .length = static_cast<std::uint16_t>(sizeof header + count * sizeof(ib_uverbs_attr)),
      .object_id = UVERBS_OBJECT_DEVICE,
      .method_id = UVERBS_METHOD_INVOKE_WRITE,
      .num_attrs = count,
      .driver_id = method.driver_id,
  };
  alignas(std::uint64_t) std::array<std::byte, sizeof header + sizeof attributes> command{};
  std::memcpy(command.data(), &header, sizeof header);
  std::memcpy(&command[sizeof header], attributes.data(), sizeof attributes);
  if (next_ioctl(descriptor, RDMA_VERBS_IOCTL, command.data()) != 0) return -1;

  const ib_uverbs_create_qp_resp& created = response.base;
  find(method, UVERBS_ATTR_CREATE_QP_HANDLE)->data = created.qp_handle;
  target_of<std::uint32_t>(method, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM) = created.qpn;
  target_of<ib_uverbs_qp_cap>(method, UVERBS_ATTR_CREATE_QP_RESP_CAP) = {
      created.max_send_wr, created.max_recv_wr, created.max_send_sge, created.max_recv_sge,
      created.max_inline_data};
  return 0;
}

// The driver's part of a command, if it is long enough to hold the field at `offset`.
template <class T>
T* driver_data(ib_uverbs_ioctl_hdr& command, std::size_t offset) {
  const ib_uverbs_attr* attribute = find(command, UVERBS_ATTR_UHW_IN);
  return attribute != nullptr && attribute->len > offset ? reinterpret_cast<T*>(attribute->data)
                                                         : nullptr;
}

void note_page_of_qp(ib_uverbs_ioctl_hdr& command) {
  const auto* qp =
      driver_data<mlx5_ib_create_qp>(command, offsetof(mlx5_ib_create_qp, bfreg_index));
  if (qp != nullptr && (qp->flags & MLX5_QP_FLAG_UAR_PAGE_INDEX) != 0)
    creation.page = qp->bfreg_index;
}

void choose_page_of_cq(ib_uverbs_ioctl_hdr& command) {
  auto* cq = driver_data<mlx5_ib_create_cq>(command, offsetof(mlx5_ib_create_cq, uar_page_index));
  if (cq == nullptr || !creation.page) return;
  cq->flags |= MLX5_IB_CREATE_CQ_FLAGS_UAR_PAGE_INDEX;
  cq->uar_page_index = static_cast<std::uint16_t>(*creation.page);
}

}  // namespace

int intercept_ioctl(Ioctl next_ioctl, int descriptor, unsigned long request, void* argument) {
  if (request != RDMA_VERBS_IOCTL || !creation.is_ours)
    return next_ioctl(descriptor, request, argument);
  auto& command = *static_cast<ib_uverbs_ioctl_hdr*>(argument);
  const auto is_method = [&](std::uint16_t object, std::uint16_t method) {
    return command.object_id == object && command.method_id == method;
  };
  // On a kernel without a method, libibverbs sends an older command by itself.
  const auto is_older = [&](std::uint64_t number) {
    return is_method(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE) &&
           value_of(command, UVERBS_ATTR_WRITE_CMD) == number;
  };
  if (is_method(UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE) || is_older(IB_USER_VERBS_CMD_CREATE_CQ))
    choose_page_of_cq(command);
  const bool by_method = is_method(UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE);
  if (!by_method && !is_older(create_qp_command)) return next_ioctl(descriptor, request, argument);

  note_page_of_qp(command);
  const std::uint32_t flags = creation.added_qp_flags;
  creation.were_flags_added = true;
  if (by_method && flags != 0)
    return create_by_older_command(next_ioctl, descriptor, command, flags);
  if (!by_method)
    target_of<ib_uverbs_ex_create_qp>(command, UVERBS_ATTR_CORE_IN).create_flags |= flags;
  return next_ioctl(descriptor, request, argument);
}

}  // namespace perf_shim::mlx5

#include "perf_shim/interpose/client.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/interpose/loader/elf.hpp"

namespace perf_shim {
namespace {

using loader::LoadedObject;

constinit thread_local bool is_called_by_nccl = false;
constinit std::atomic<decltype(&ibv_create_qp)> create_qp_hook{nullptr};

ibv_qp* create_qp_for_nccl(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  is_called_by_nccl = true;
  const ScopeExit returned([] { is_called_by_nccl = false; });
  return create_qp_hook.load()(pd, attributes);
}

bool is_nccl_plugin(const LoadedObject& object) {
  constexpr int newest_plausible_version = 24;
  for (int version = 1; version <= newest_plausible_version; ++version) {
    std::array<char, 32> name{};
    std::snprintf(name.data(), name.size(), "ncclNetPlugin_v%d", version);
    if (object.defines(name.data())) return true;
  }
  return false;
}

// `text` is one of the strings with which the object loads libibverbs. If that loader is NCCL's,
// its messages are near: the rest of the segment may be gigabytes of GPU code.
bool has_nccl_loader(const LoadedObject& object, const char* text) {
  constexpr std::uintptr_t reach_bytes = 8_MiB;
  constexpr std::array<std::string_view, 2> messages{"Failed to open libibverbs.so[.1]",
                                                     "NCCL_IBVERBS_LIB set by environment to"};
  const auto address = reinterpret_cast<std::uintptr_t>(text);
  return std::ranges::any_of(object.segments, [&](const auto& segment) {
    const std::uintptr_t offset = address - object.map.l_addr - segment.p_vaddr;
    if (segment.p_type != PT_LOAD || offset >= segment.p_filesz) return false;
    const std::uintptr_t before = std::min(offset, reach_bytes);
    const std::uintptr_t after = std::min(segment.p_filesz - offset, reach_bytes);
    return std::ranges::any_of(messages, [&](std::string_view message) {
      return memmem(text - before, before + after, message.data(), message.size()) != nullptr;
    });
  });
}

// NCCL has copied its configuration files into the environment by now.
Recognition recognise_nccl() {
  constexpr long unset = -2;
  constexpr std::array<std::pair<const char*, std::string_view>, 3> switches{{
      {"NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME",
       "with NCCL_IB_RECEIVER_SIDE_MATCHING_SCHEME, its receiver reads byte_len"},
      {"NCCL_IB_OOO_RQ", "with NCCL_IB_OOO_RQ, its receiver reads byte_len"},
      {"NCCL_IB_RESILIENCY_PORT_FAILOVER",
       "with NCCL_IB_RESILIENCY_PORT_FAILOVER, its receiver reads byte_len"},
  }};
  for (const auto& [variable, reason] : switches) {
    const char* text = std::getenv(variable);
    const long value = text != nullptr ? std::strtol(text, nullptr, 0) : 0;
    if (value != 0 && (value != unset || variable != switches[0].first)) {
      return {Client::nccl_by_id, "nccl", reason};
    }
  }
  return {Client::nccl, "nccl",
          "NCCL's own transport made the QP, and its receiver takes the size from the immediate"};
}

// The context of Gloo's CQ is its connection, whose type has a name even in a stripped program.
bool is_gloo(const ibv_qp_init_attr_ex& attributes) {
  const ibv_cq* cq = attributes.send_cq;
  std::array<int, 2> ends{};
  if (cq != attributes.recv_cq || cq->channel == nullptr || cq->cq_context == nullptr ||
      pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    return false;
  }
  const Descriptor reader(ends[0]);
  const Descriptor writer(ends[1]);
  // Anybody else's context may point nowhere, so the kernel follows it. A sanitizer checks write().
  const auto fetch = [&](std::uintptr_t address, auto& value) {
    return syscall(SYS_write, writer.get(), address, sizeof value) == sizeof value &&
           read(reader.get(), &value, sizeof value) == sizeof value;
  };
  constexpr auto wanted = std::to_array("N4gloo9transport7ibverbs4PairE");
  std::remove_const_t<decltype(wanted)> name{};
  std::uintptr_t link = 0;  // to the virtual table, then to the type_info, then to its name
  return fetch(reinterpret_cast<std::uintptr_t>(cq->cq_context), link) &&
         fetch(link - sizeof link, link) && fetch(link + sizeof link, link) && fetch(link, name) &&
         name == wanted;
}

// Nothing if the object only passes the call on.
std::optional<Recognition> recognise_object(const LoadedObject& object) {
  if (object.map.l_ld == loader::own_object().l_ld || object.defines("rdma_create_qp") ||
      object.defines("ibv_get_sysfs_path")) {
    return std::nullopt;
  }
  const std::string_view path = object.map.l_name;
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (object.defines("fi_getinfo") || object.defines("fi_prov_ini")) {
    return Recognition{Client::libfabric, "libfabric", "it hands byte_len to its caller"};
  }
  if (file.find("uccl") != std::string_view::npos) {
    return Recognition{Client::uccl, "uccl", "its receiver reads byte_len"};
  }
  if (is_nccl_plugin(object)) {
    return Recognition{Client::nccl_plugin, "nccl-plugin", "its receiver may read byte_len"};
  }
  // NCCL can also be built to link libibverbs.
  const bool is_nccl = file.starts_with("libnccl.so") && object.defines("ncclGetUniqueId");
  return is_nccl ? recognise_nccl() : Recognition{};
}

// By the first caller alone: those further up may be using a plugin.
Recognition recognise_caller() {
  std::optional<Recognition> found;
  const auto visit_frame = [](_Unwind_Context* frame, void* result) {
    auto& recognition = *static_cast<std::optional<Recognition>*>(result);
    const auto* address = reinterpret_cast<const void*>(_Unwind_GetIP(frame));
    recognition.emplace();
    loader::for_each_object([&](const LoadedObject& object) {
      if (object.contains(address)) recognition = recognise_object(object);
    });
    return recognition ? _URC_END_OF_STACK : _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit_frame, &found);
  return found.value_or(Recognition{});
}

}  // namespace

Recognition recognise_client(const ibv_qp_init_attr_ex& attributes) {
  if (is_called_by_nccl) return recognise_nccl();
  if (is_gloo(attributes)) {
    return {Client::gloo, "gloo", "Gloo made the QP, and its receiver ignores byte_len"};
  }
  return recognise_caller();
}

void* create_qp_entry_for(const char* version, void* hook) {
  const bool is_nccl = loader::any_object([&](const LoadedObject& object) {
    return has_nccl_loader(object, version) && !is_nccl_plugin(object);
  });
  if (!is_nccl) return hook;
  create_qp_hook = reinterpret_cast<decltype(&ibv_create_qp)>(hook);
  return reinterpret_cast<void*>(create_qp_for_nccl);
}

}  // namespace perf_shim

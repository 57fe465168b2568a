#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "perf_shim/interpose/loader/loader.hpp"
#include "perf_shim/runtime/runtime.hpp"

namespace perf_shim::loader {
namespace {

constexpr std::string_view deep_binding_fix =
    "turn RTLD_DEEPBIND off (NIXL_UCX_DEEPBIND=0), and link libibverbs dynamically";

const pid_t first_pid = getpid();

void report_bypass(std::string_view reason) try {
  const CancellationDeferred cancellation_deferred;
  Runtime& runtime = Runtime::instance();
  if (runtime.settings.mode != Mode::off) runtime.tally.note_bypass({reason, deep_binding_fix});
  runtime.log.close();  // there may be no progress thread to end the log's
} catch (const std::exception&) {
  return;
}

// Older versions of libibverbs wrap the command that came before the method.
bool opens_device(const ib_uverbs_ioctl_hdr& command) {
  if (command.object_id != UVERBS_OBJECT_DEVICE) return false;
  if (command.method_id == UVERBS_METHOD_GET_CONTEXT) return true;
  return command.method_id == UVERBS_METHOD_INVOKE_WRITE &&
         std::ranges::any_of(std::span(&command.attrs[0], command.num_attrs),
                             [](const auto& entry) {
                               return entry.attr_id == UVERBS_ATTR_WRITE_CMD &&
                                      entry.data == IB_USER_VERBS_CMD_GET_CONTEXT;
                             });
}

bool host_has_devices(const char* sysfs) {
  std::error_code error;
  return !std::filesystem::is_empty(std::string(sysfs) + "/class/infiniband", error) && !error;
}

}  // namespace

void observe_ioctl(unsigned long request, const void* argument) {
  if (request != RDMA_VERBS_IOCTL || calls_in_progress > 0 || argument == nullptr) return;
  if (opens_device(*static_cast<const ib_uverbs_ioctl_hdr*>(argument))) {
    report_bypass("a device was opened without passing through the shim");
  }
}

void look_for_bypass() try {
  // The child of a fork may have inherited a held lock on the list of objects.
  if (getpid() != first_pid || !is_preloaded() || has_used_a_device()) return;
  void* libc_ioctl = find_in_libc("ioctl");
  const char* (*sysfs_path)() = nullptr;
  for_each_object([&](const LoadedObject& object) {
    void** slot = is_libibverbs(object) ? object.slot_of("ioctl") : nullptr;
    if (slot == nullptr || *slot != libc_ioctl) return;
    sysfs_path = reinterpret_cast<decltype(sysfs_path)>(
        find_definition(object.map, "ibv_get_sysfs_path").address);
  });
  if (sysfs_path != nullptr && host_has_devices(sysfs_path())) {
    report_bypass("libibverbs was loaded with RTLD_DEEPBIND");
  }
} catch (const std::bad_alloc&) {
  return;
}

}  // namespace perf_shim::loader

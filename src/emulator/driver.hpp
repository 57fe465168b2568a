#pragma once

#include <cstdint>

#include "command.hpp"
#include "engine.hpp"
#include "firmware.hpp"
#include "keys.hpp"
#include "port.hpp"

namespace perf_shim::nic {

// The kernel's part: it creates, changes and destroys objects. It answers most ioctl methods with
// "no such method", so that libibverbs sends the older command, which carries the same arguments.
class Driver {
 public:
  // A descriptor that the process is to get, and where its number belongs.
  struct Gift {
    int descriptor = -1;
    std::uint64_t address = 0;
  };

  Driver(Engine& engine, const Port& port, Features features)
      : engine_(engine), port_(port), features_(features) {}

  // Throws std::system_error with the kernel's answer.
  Gift run(Context& context, const Command& command);

  // The process has closed the device, or ended.
  void close(Context& context);

 private:
  // driver.cpp
  Gift run_older_command(Context& context, const Command& command);
  void query_device(const Command& command) const;
  void register_region(Context& context, const Command& command);
  static std::uint32_t add_region(Context& context, std::uint32_t key, const Region& region);
  void erase_region(Context& context, std::uint32_t handle);
  void create_cq(Context& context, const Command& command, const ib_uverbs_ex_create_cq& request);
  Cq& add_cq(Cq cq);
  void destroy_cq(Context& context, const Command& command);
  void erase(Cq& cq);
  static void erase_shared_queue(Context& context, std::uint32_t handle);

  // driver_qp.cpp
  void create_qp_by_method(Context& context, const Command& command);
  void create_qp_by_command(Context& context, const Command& command);
  std::uint32_t create_qp(Context& context, const Command& command,
                          const ib_uverbs_ex_create_qp& request);
  Qp& add_qp(Qp qp);
  void modify_qp(Context& context, const Command& command);
  void lead(Qp& qp, const ib_uverbs_qp_dest& path, std::uint16_t source_port);
  void enter(Qp& qp, ibv_qp_state state);
  std::uint32_t next_link(Context& context);
  static void query_qp(Context& context, const Command& command);
  void destroy_qp(Context& context, const Command& command);
  void erase(Qp& qp);

  // driver_devx.cpp
  Gift run_devx_method(Context& context, const Command& command);
  void create_object(Context& context, const Command& command);
  void modify_object(Qp& qp, const Command& command);
  void subscribe(Context& context, const Command& command);
  void destroy_object(Context& context, std::uint32_t handle);

  Engine& engine_;
  const Port& port_;
  Features features_;
  Keys keys_;
  std::map<pid_t, std::size_t> first_links_;
  std::uint32_t next_cq_number_ = 1;
  std::uint32_t next_qp_number_ = 0x100;
};

// Looks up a handle that came from the process.
template <class Objects>
auto& object_at(Objects& objects, typename Objects::key_type handle) {
  const auto found = objects.find(handle);
  if (found == objects.end()) refuse(EINVAL);
  return found->second;
}

// The lowest free one, as in the kernel.
inline std::uint32_t allocate_handle(Context& context) {
  if (context.free_handles.empty()) return context.next_handle++;
  return context.free_handles.extract(context.free_handles.begin()).value();
}

}  // namespace perf_shim::nic

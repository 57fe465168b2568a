// Connects two QPs with firmware commands, as GPU-driven libraries do, and waits for its input to
// end.
//
// usage: devx-job nvshmem|doca
#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

#include <iostream>
#include <limits>

#include "emulator/mailbox.hpp"
#include "tool/rig/rig.hpp"

namespace {

using namespace perf_shim::nic;

constexpr std::size_t command_bytes = 272;

class Job {
 public:
  // DOCA's wrapper looks libmlx5's functions up, and draws a source port. NVSHMEM has one for all.
  explicit Job(bool is_doca) : source_port_(is_doca ? 0xd123 : 0xc000) {
    if (is_doca)
      modify_ = reinterpret_cast<decltype(modify_)>(
          dlsym(dlopen("libmlx5.so.1", RTLD_NOW), "mlx5dv_devx_obj_modify"));
    for (auto& [object, number] : qps_) {
      Mailbox command;
      Mailbox reply;
      command.set(opcode_field, 0x500);
      object = mlx5dv_devx_obj_create(host_.context.get(), &command, command_bytes, &reply, 16);
      rig::require(object != nullptr, "cannot create a QP");
      number = reply.get(object_number_field);
    }
    connect(qps_[0], qps_[1].number);
    connect(qps_[1], qps_[0].number);
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() {
    for (const Qp& qp : qps_) mlx5dv_devx_obj_destroy(qp.object);
  }

 private:
  struct Qp {
    mlx5dv_devx_obj* object;
    std::uint32_t number;
  };

  void change(const Qp& qp, std::uint16_t opcode, Mailbox command) const {
    command.set(opcode_field, opcode);
    command.set(object_number_field, qp.number);
    const Mailbox sent = command;
    Mailbox reply;
    rig::require(
        modify_(qp.object, &command, command_bytes, &reply, 16) == 0 && reply.bytes[0] == 0,
        "cannot connect a QP");
    rig::require(command.bytes == sent.bytes, "the job's own command was changed");
  }

  void connect(const Qp& qp, std::uint32_t peer) const {
    Mailbox port;
    port.set(qpc::port, 1);
    change(qp, 0x502, port);

    const ibv_ah_attr& address = host_.address;
    Mailbox path;
    path.set(qpc::mtu, IBV_MTU_4096);
    path.set(qpc::remote_number, peer);
    path.set(qpc::gid_index, address.grh.sgid_index);
    std::ranges::copy(address.grh.dgid.raw, &path.bytes[qpc::remote_gid_byte]);
    if (host_.port.link_layer == IBV_LINK_LAYER_ETHERNET) {
      path.set(qpc::source_port, source_port_);
      path.set(qpc::dscp, 3);
      path.set(qpc::ethernet_priority, 1);
    } else {
      path.set(qpc::remote_lid, address.dlid);
      path.set(qpc::has_grh, address.is_global);
      path.set(qpc::service_level, 1);
    }
    change(qp, 0x503, path);
    change(qp, 0x504, {});
  }

  const rig::Host host_{rig::Side::near};
  const std::uint16_t source_port_;
  decltype(&mlx5dv_devx_obj_modify) modify_ = mlx5dv_devx_obj_modify;
  std::array<Qp, 2> qps_{};
};

}  // namespace

int main(int argc, char** argv) try {
  const Job job(argc > 1 && argv[1] == std::string_view("doca"));
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// usage: connections resident|pinned DEPTH
// Prints the KiB that each of many connections takes: a CQ and a QP that has sent one WRITE.
#include <fstream>
#include <iostream>
#include <string>

#include "tool/rig/rig.hpp"

namespace {

// The emulated NIC pins nothing. But after ibv_fork_init, libmlx5 keeps from children just the
// pages that a real one would pin, and the kernel flags those "dc".
double pinned_kib() {
  std::ifstream mappings("/proc/self/smaps");
  double total_kib = 0;
  double size_kib = 0;
  for (std::string line; std::getline(mappings, line);) {
    if (line.starts_with("Size:")) size_kib = std::stod(line.substr(line.find(' ')));
    if (line.starts_with("VmFlags:") && line.find(" dc") != std::string::npos)
      total_kib += size_kib;
  }
  return total_kib;
}

double resident_kib() {
  std::ifstream totals("/proc/self/smaps_rollup");
  for (std::string line; std::getline(totals, line);) {
    if (line.starts_with("Rss:")) return std::stod(line.substr(line.find(' ')));
  }
  throw std::runtime_error("cannot read the resident size");
}

// The least that an application can ask for, so that what the shim adds weighs most.
struct LeanConnection {
  LeanConnection(const rig::Host& host, const rig::Buffer& buffer, std::uint32_t depth)
      : cq(host.make_cq(static_cast<int>(depth))) {
    ibv_qp_init_attr attributes{.send_cq = cq.get(),
                                .recv_cq = cq.get(),
                                .cap = {depth, 1, 1, 1, 0},
                                .qp_type = IBV_QPT_RC};
    qp = rig::own(ibv_create_qp(host.pd.get(), &attributes));
    rig::connect(qp.get(), qp->qp_num, host.address, 1);

    rig::post_write(qp.get(), 0, buffer.sge(0, 16), buffer, 16);
    rig::require(rig::collect(cq.get(), 1)[0].status == IBV_WC_SUCCESS, "the WRITE failed");
  }

  rig::Owned<ibv_cq> cq;
  rig::Owned<ibv_qp> qp;
};

}  // namespace

int main(int argc, char** argv) try {
  constexpr int count = 200;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool counts_pinned = arguments.at(0) == "pinned";
  const auto depth = static_cast<std::uint32_t>(std::stoul(arguments.at(1)));
  const auto read_kib = counts_pinned ? pinned_kib : resident_kib;
  if (counts_pinned) rig::require(ibv_fork_init() == 0, "ibv_fork_init failed");

  const rig::Host host(rig::Side::near);
  const rig::Buffer buffer(host, 4096);
  // It pays for what a process needs only once.
  const LeanConnection first(host, buffer, depth);
  std::vector<LeanConnection> connections;
  connections.reserve(count);
  const double before_kib = read_kib();
  while (connections.size() < count) connections.emplace_back(host, buffer, depth);
  const double each_kib = (read_kib() - before_kib) / count;
  rig::require(each_kib > 0, "nothing was counted");
  std::cout << each_kib << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

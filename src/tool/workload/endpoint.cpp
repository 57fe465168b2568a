#include "endpoint.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <iostream>
#include <thread>

#include "perf_shim/backend/mlx5/raw_queue.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::ab {
namespace {

constexpr int protocol_version = 1;
constexpr const char* default_port = "18620";
constexpr std::size_t max_line_bytes = 64_KiB;
constexpr std::size_t max_qps = 1025;

// For HOST, HOST:PORT or [HOST]:PORT.
Descriptor open_socket(std::string address, bool listens) {
  const std::string failure = (listens ? "cannot listen on " : "cannot connect to ") + address;
  std::string port = default_port;
  const std::size_t colon = address.rfind(':');
  if (colon != std::string::npos && (colon == address.find(':') || address[colon - 1] == ']')) {
    port = address.substr(colon + 1);
    address.erase(colon);
  }
  std::erase_if(address, [](char character) { return character == '[' || character == ']'; });

  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(address.c_str(), port.c_str(), &wanted, &found)) {
    throw std::runtime_error(failure + ": " + gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> list(found, freeaddrinfo);
  for (; found != nullptr; found = found->ai_next) {
    Descriptor stream(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int yes = 1;
    setsockopt(stream.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (listens ? bind(stream.get(), found->ai_addr, found->ai_addrlen) == 0 &&
                      listen(stream.get(), SOMAXCONN) == 0
                : connect(stream.get(), found->ai_addr, found->ai_addrlen) == 0) {
      return stream;
    }
  }
  throw std::runtime_error(failure + ": " + error_text(errno));
}

void send_line(const Descriptor& stream, const nlohmann::json& message) {
  const std::string line = message.dump() + '\n';
  checked(static_cast<int>(send(stream.get(), line.data(), line.size(), MSG_NOSIGNAL)),
          "cannot reach the peer");
}

nlohmann::json receive_line(const Descriptor& stream) {
  std::string line;
  for (char next = 0;
       line.size() < max_line_bytes && recv(stream.get(), &next, 1, 0) == 1 && next != '\n';)
    line += next;
  auto message = nlohmann::json::parse(line, nullptr, false);
  if (!message.is_object() || message["version"] != protocol_version) {
    throw std::runtime_error("the peer is not this version of perf-shim ab");
  }
  if (message.contains("error"))
    throw std::runtime_error("the peer failed: " + message["error"].get<std::string>());
  return message;
}

std::unique_ptr<Endpoint> make_far_end(const nlohmann::json& near, const Ticket& ticket) {
  if (near.at("qps").size() > max_qps || near.at("bytes") > 1_GiB)
    throw std::runtime_error("too much was asked for");
  auto far =
      std::make_unique<Endpoint>(ticket.device, ticket.gid_index, near.at("bytes"), false, 1);
  while (far->qps.size() < near.at("qps").size()) far->add_qp(1);
  far->connect(near, 1);
  return far;
}

}  // namespace

Endpoint::Endpoint(const std::string& device, int gid_index, std::uint64_t buffer_bytes,
                   bool with_channel, int cq_entries)
    : host(device, gid_index),
      buffer(host, buffer_bytes),
      channel(with_channel ? rig::own(ibv_create_comp_channel(host.context.get())) : nullptr),
      cq(host.make_cq(cq_entries, channel.get())) {}

void Endpoint::add_qp(std::uint32_t depth) {
  ibv_qp_init_attr attributes{
      .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {depth, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  qps.push_back(rig::own(ibv_create_qp(host.pd.get(), &attributes)));
}

void Endpoint::add_raw_qp(std::uint32_t depth) {
  if (real_mlx5dv().is_supported == nullptr || !real_mlx5dv().is_supported(host.context->device)) {
    throw std::runtime_error("the paper's policy needs an mlx5 device");
  }
  QpRequest request{.attributes = {.send_cq = cq.get(),
                                   .recv_cq = cq.get(),
                                   .cap = {depth, 1, 1, 1, 0},
                                   .qp_type = IBV_QPT_RC,
                                   .comp_mask = IBV_QP_INIT_ATTR_PD,
                                   .pd = host.pd.get()}};
  qps.push_back(rig::own(mlx5::create_raw_qp(request, 0)));
}

nlohmann::json Endpoint::describe() const {
  nlohmann::json description{{"version", protocol_version},      {"lid", host.address.dlid},
                             {"gid", host.address.grh.dgid.raw}, {"mtu", host.port.active_mtu},
                             {"address", buffer.address()},      {"bytes", buffer.region->length},
                             {"key", buffer.region->rkey}};
  for (const auto& qp : qps) description["qps"].push_back(qp->qp_num);
  return description;
}

void Endpoint::connect(const nlohmann::json& other, std::uint32_t distance) {
  remote_address = other.at("address");
  remote_key = other.at("key");
  ibv_ah_attr address = host.address;
  // The emulated NIC takes a higher LID for a more distant peer.
  address.dlid = static_cast<std::uint16_t>(other.at("lid").get<std::uint32_t>() + distance - 1);
  other.at("gid").get_to(address.grh.dgid.raw);
  const ibv_mtu mtu = std::min(host.port.active_mtu, other.at("mtu").get<ibv_mtu>());
  for (std::size_t index = 0; index < qps.size(); ++index) {
    rig::connect(qps[index].get(), other.at("qps").at(index), address, 16, mtu);
  }
}

Peer::Peer(Endpoint& near, const Ticket& ticket) {
  if (ticket.peer.empty()) {
    own_far_end_ = make_far_end(near.describe(), ticket);
    near.connect(own_far_end_->describe(), ticket.device.empty() ? ticket.tenant.distance : 1);
    return;
  }
  server_ = open_socket(ticket.peer, false);
  send_line(server_, near.describe());
  near.connect(receive_line(server_), 1);
}

void serve_far_ends(const Ticket& ticket) {
  const rig::Host proof_of_device(ticket.device, ticket.gid_index);
  const Descriptor listener = open_socket(ticket.peer, true);
  std::cerr << "perf-shim: serving " << printable(ticket.device) << " on " << printable(ticket.peer)
            << std::endl;
  for (;;) {
    Descriptor stream(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!stream) continue;
    std::thread([&ticket, stream = std::move(stream)] {
      try {
        const auto far = make_far_end(receive_line(stream), ticket);
        send_line(stream, far->describe());
        char end = 0;
        recv(stream.get(), &end, 1, 0);
      } catch (const std::exception& error) {
        const std::string line =
            nlohmann::json{{"version", protocol_version}, {"error", printable(error.what())}}.dump(
                -1, ' ', true, nlohmann::json::error_handler_t::replace) +
            '\n';
        send(stream.get(), line.data(), line.size(), MSG_NOSIGNAL);
      }
    }).detach();
  }
}

}  // namespace perf_shim::ab

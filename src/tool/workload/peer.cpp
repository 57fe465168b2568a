#include "peer.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <iostream>
#include <thread>

#include "perf_shim/log/warning.hpp"

namespace perf_shim::ab {
namespace {

constexpr const char* default_port = "18620";
constexpr std::size_t max_line_bytes = 64_KiB;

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

}  // namespace

Peer::Peer(Endpoint& near, const Ticket& ticket) {
  const std::uint32_t receives = receives_for(ticket);
  nlohmann::json request = near.describe();
  request["wanted_receives"] = receives;
  if (ticket.peer.empty()) {
    own_far_end_.emplace(request, ticket, false);
    near.connect(own_far_end_->describe(),
                 ticket.device.empty() ? ticket.tenant.distances : std::vector<std::uint32_t>(),
                 ticket.peer_hosts);
    return;
  }
  server_ = open_socket(ticket.peer, false);
  send_line(server_, request);
  const nlohmann::json far = receive_line(server_);
  if (far.value("receives", 0U) != receives) {
    throw std::runtime_error("the peer's perf-shim is too old to post receives; update it");
  }
  near.connect(far);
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
        FarEnd far(receive_line(stream), ticket, true);
        send_line(stream, far.describe());
        far.serve_until_readable(stream.get());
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

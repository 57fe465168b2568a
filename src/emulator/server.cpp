#include "server.hpp"

#include <sys/prctl.h>

#include "perf_shim/base/clock.hpp"
#include "protocol.hpp"

namespace perf_shim::nic {
namespace {

// How long the device runs before it looks for commands again.
constexpr std::int64_t run_slice_ns = 100_us;
// Between two rounds of turns, so that idle QPs take little from a busy one.
constexpr std::size_t record_pages_in_round = 1;
// A doorbell is a plain store and wakes nobody, so we poll: the longer idle, the more slowly.
constexpr std::int64_t min_idle_sleep_ns = 5_us;
constexpr std::int64_t max_idle_sleep_ns = 1_ms;

}  // namespace

// The GUID is random, so that jobs on two emulated NICs do not take each other for neighbours.
Server::Server(Engine& engine, LinkLayer link_layer, Features features, Wire wire)
    : port_(link_layer, wire, random_id()),
      listener_(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket")),
      engine_(engine),
      driver_(engine, port_, features) {
  const sockaddr_un address = address_under(root());
  checked(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
          "bind");
  checked(listen(listener_.get(), SOMAXCONN), "listen");
}

bool Server::serve_commands(int descriptor, std::int64_t timeout_ns) {
  sources_.assign({{descriptor, POLLIN, 0}, {listener_.get(), POLLIN, 0}});
  for (const Client& client : clients_) sources_.push_back({client.socket.get(), POLLIN, 0});
  wait_for(sources_, timeout_ns);

  bool served = sources_[1].revents != 0;
  auto source = sources_.begin() + 2;
  clients_.remove_if([&](Client& client) {
    if (source++->revents == 0) return false;
    served = true;
    if (answer(client)) return false;
    driver_.close(client.context);
    return true;
  });
  if (sources_[1].revents != 0) accept_client();
  if (served) last_busy_ns_ = monotonic_ns();
  return sources_[0].revents != 0 && !served;
}

void Server::accept_client() {
  Descriptor accepted(checked(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"));
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(accepted.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  Client& client = clients_.emplace_back();
  client.socket = std::move(accepted);
  client.context.process = peer.pid;
}

void Server::run_until_readable(int descriptor) {
  prctl(PR_SET_TIMERSLACK, 1_us);
  for (std::int64_t sleep_ns = 0; !serve_commands(descriptor, sleep_ns);) {
    const bool busy = run_device();
    if (busy) last_busy_ns_ = monotonic_ns();
    sleep_ns = busy ? 0
                    : std::clamp((monotonic_ns() - last_busy_ns_) / 8, min_idle_sleep_ns,
                                 max_idle_sleep_ns);
  }
}

// Returns whether it should run again at once. Retries alone are no reason to.
bool Server::run_device() {
  const std::int64_t start_ns = monotonic_ns();
  bool busy = false;
  for (std::int64_t now_ns = start_ns; now_ns - start_ns < run_slice_ns; now_ns = monotonic_ns()) {
    bool is_sweeping = false;
    for (Client& client : clients_)
      is_sweeping |= engine_.read_doorbells(client.context, record_pages_in_round);
    const Engine::Round round = engine_.run_round(now_ns);
    busy |= is_sweeping || round.is_busy;
    if (!is_sweeping && round.turns == 0) break;
  }
  engine_.flush_late_receives();
  for (Client& client : clients_) {
    client.context.async_events.flush();
    for (auto& [number, channel] : client.context.channels) channel->flush();
  }
  return busy;
}

// Returns false when the process has closed the device.
bool Server::answer(Client& client) {
  Call call{};
  Descriptor attachment;
  if (!receive_message(client.socket.get(), call, attachment)) return false;
  Context& context = client.context;
  Answer answer{};
  Driver::Gift gift;
  switch (call.kind) {
    case Call::Kind::open: context.memory = Memory(std::move(attachment)); break;
    case Call::Kind::thread:
      if (on_thread) on_thread(std::move(client.socket), context.process);
      return false;
    case Call::Kind::map: gift.descriptor = context.doorbells.descriptor(); break;
    case Call::Kind::installed:
      if (context.new_channel) {
        context.channels[static_cast<int>(call.value)] = std::move(context.new_channel);
      }
      return true;
    case Call::Kind::ioctl:
      try {
        engine_.prepare_for_command(context);
        gift = driver_.run(context, Command(context.memory, call.value));
      } catch (const std::system_error& refusal) {
        answer.error = refusal.code().value();
      }
      break;
  }
  answer.descriptor_address = gift.address;
  return send_message(client.socket.get(), answer, gift.descriptor);
}

}  // namespace perf_shim::nic

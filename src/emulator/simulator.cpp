#include "simulator.hpp"

#include <sys/epoll.h>

#include <cmath>

#include "perf_shim/base/units.hpp"

namespace perf_shim::nic {

Simulator::Simulator(const Profile& profile, std::uint64_t seed, const Topology& topology)
    : host_(profile.host),
      seed_(seed),
      engine_(profile, seed, topology),
      server_(engine_, topology.racks.empty() ? LinkLayer::infiniband : LinkLayer::roce,
              {.bond = profile.is_bond, .movable_paths = true},
              {profile.link_gbps, profile.mtu_bytes, topology.racks.size()}),
      random_(~seed),
      sleepers_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")) {
  engine_.on_cqe = [this](const Context& context) {
    wake_spinners(context.process);
    may_have_woken_ |= !context.channels.empty();
  };
  engine_.on_packet = [this](const Context& context, double time_ns, std::uint64_t bytes) {
    on_packet(context.process, time_ns, bytes);
  };
  engine_.on_pause = [this](double time_ns) { on_pause(time_ns); };
  server_.on_thread = [this](Descriptor socket, pid_t process) {
    if (const auto [entry, is_new] = processes_.try_emplace(process); is_new && host_.stalls) {
      entry->second.stalls.emplace(seed_ << 16U | processes_.size());
    }
    Thread& thread = threads_.emplace_back(Thread{std::move(socket), process});
    Pause pause{};
    Descriptor watched;
    receive_message(thread.socket.get(), pause, watched);
    suspend(thread, pause, std::move(watched));
  };
}

bool Simulator::admit(pid_t process, std::uint32_t host, const std::function<bool()>& has_failed) {
  engine_.place(process, host);
  while (!processes_.contains(process)) {
    server_.serve_commands(-1, 10_ms);
    if (!processes_.contains(process) && has_failed()) return false;
  }
  return true;
}

void Simulator::run(double limit_ns) {
  while (!threads_.empty()) {
    if (std::exchange(may_have_woken_, false)) wake_sleepers();
    const double thread_ns = due_.empty() ? TimedEngine::never : due_.begin()->first.first;
    time_ns_ = std::min(thread_ns, engine_.next_event_ns());
    if (time_ns_ > limit_ns) throw std::runtime_error("the run used up its budget of virtual time");
    if (time_ns_ < thread_ns) {
      engine_.run_next_event();
    } else {
      resume(*due_.begin()->second);
    }
  }
}

void Simulator::resume(Thread& thread) {
  Process& process = processes_[thread.process];
  if (const Thread* first = process.catching_up; first != nullptr && first != &thread)
    return set_due(thread, first->due_ns);
  if (process.stalls) {
    const double running_ns = process.stalls->next_running_ns(time_ns_);
    if (running_ns > time_ns_) return set_due(thread, running_ns);
  }
  set_due(thread, TimedEngine::never);
  if (thread.pause == Pause::Kind::sleep) {
    process.cpu_ns += host_.sleep_cpu_ns();
    ++process.wakeups;
  } else {
    process.cpu_ns += time_ns_ - thread.idle_since_ns;
  }
  thread.pause = Pause::Kind::work;
  may_have_woken_ = true;

  const Resumption resumption{std::llround(time_ns_), std::llround(process.cpu_ns),
                              process.wakeups};
  Pause pause{};
  Descriptor watched;
  if (send_message(thread.socket.get(), resumption)) {
    while (!server_.serve_commands(thread.socket.get(), 1_s)) {
    }
    if (receive_message(thread.socket.get(), pause, watched)) {
      return suspend(thread, pause, std::move(watched));
    }
  }
  // The process has exited, and all its threads with it.
  threads_.remove_if([&, gone = thread.process](Thread& other) {
    if (other.process == gone) set_due(other, TimedEngine::never);
    return other.process == gone;
  });
}

void Simulator::suspend(Thread& thread, const Pause& pause, Descriptor watched) {
  double done_ns = time_ns_;
  server_.for_each_context(thread.process, [&](Context& context) {
    done_ns = std::max(done_ns, engine_.charge_host_work(context, time_ns_, pause.work));
  });
  Process& process = processes_[thread.process];
  process.cpu_ns += done_ns - time_ns_;
  thread.idle_since_ns = done_ns;
  thread.pause = pause.kind;
  process.catching_up = pause.kind == Pause::Kind::catch_up ? &thread : nullptr;
  if (pause.kind == Pause::Kind::spin && std::exchange(process.may_have_missed_cqe, false))
    return set_due(thread, done_ns);
  const double until_ns = std::max(static_cast<double>(pause.until_ns), done_ns);
  if (pause.kind != Pause::Kind::sleep) return set_due(thread, until_ns);

  set_due(thread, until_ns + wake_delay_ns());
  epoll_event readable{.events = EPOLLIN | EPOLLONESHOT, .data = {.ptr = &thread}};
  if (watched) {
    epoll_ctl(sleepers_.get(), EPOLL_CTL_DEL, thread.watched.get(), nullptr);
    thread.watched = std::move(watched);
    epoll_ctl(sleepers_.get(), EPOLL_CTL_ADD, thread.watched.get(), &readable);
  } else {
    epoll_ctl(sleepers_.get(), EPOLL_CTL_MOD, thread.watched.get(), &readable);
  }
}

void Simulator::set_due(Thread& thread, double time_ns) {
  due_.erase({thread.due_ns, thread.order});
  thread.due_ns = time_ns;
  thread.order = ++scheduled_;
  if (time_ns != TimedEngine::never) due_.emplace(std::pair(time_ns, thread.order), &thread);
}

void Simulator::wake_sleepers() {
  std::array<epoll_event, 256> ready;
  const int count = epoll_wait(sleepers_.get(), ready.data(), ready.size(), 0);
  if (count <= 0) return;
  const auto events = std::span(ready).first(static_cast<std::size_t>(count));
  // In our order, not the kernel's, so that each draws the same jitter every time.
  for (Thread& thread : threads_) {
    const bool is_ready = std::ranges::any_of(
        events, [&](const epoll_event& event) { return event.data.ptr == &thread; });
    if (!is_ready || thread.pause != Pause::Kind::sleep) continue;
    set_due(thread,
            std::min(thread.due_ns, std::max(time_ns_, thread.idle_since_ns) + wake_delay_ns()));
  }
}

void Simulator::wake_spinners(pid_t process) {
  for (Thread& thread : threads_) {
    if (thread.process != process) continue;
    if (thread.pause == Pause::Kind::catch_up) processes_[process].may_have_missed_cqe = true;
    if (thread.pause != Pause::Kind::spin) continue;
    // On average it is halfway through an empty poll.
    const double noticed_ns =
        std::max(time_ns_ + host_.time_ns(stock_costs.poll) / 2, thread.idle_since_ns);
    if (noticed_ns < thread.due_ns) set_due(thread, noticed_ns);
  }
}

double Simulator::wake_delay_ns() { return host_.wake_up_ns * draw_between(random_, 0.8, 1.2); }

}  // namespace perf_shim::nic

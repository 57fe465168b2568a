#pragma once

#include <sys/types.h>

#include <functional>
#include <list>
#include <map>
#include <optional>
#include <random>

#include "server.hpp"
#include "stalls.hpp"
#include "timed_engine.hpp"

namespace perf_shim::nic {

// The emulated NIC on a virtual clock. Only one thread of all its processes runs at a time, and
// the clock stands still while it does; its work is then charged from a table. So a run depends
// on its seed, and not on how busy the machine is.
class Simulator : Pinned {
 public:
  Simulator(const Profile& profile, std::uint64_t seed, const Topology& topology = {});

  [[nodiscard]] const std::filesystem::path& root() const { return server_.root(); }

  std::function<void(pid_t, double time_ns, std::uint64_t payload_bytes)> on_packet;

  std::function<void(double time_ns)> on_pause;  // of PFC

  // Lets a new process run until it first pauses. False if `has_failed()` says so first.
  bool admit(pid_t process, std::uint32_t host, const std::function<bool()>& has_failed);

  void spare_from_stalls(pid_t process) { processes_.at(process).stalls.reset(); }

  // Until all processes have left. Throws if the clock passes `limit_ns`.
  void run(double limit_ns);

 private:
  struct Thread;
  struct Process {
    double cpu_ns = 0;
    std::uint64_t wakeups = 0;
    std::optional<Stalls> stalls;
    const Thread* catching_up = nullptr;  // it may hold a lock
    bool may_have_missed_cqe = false;     // that came while it did
  };

  struct Thread {
    Descriptor socket;
    pid_t process;
    Descriptor watched;  // an epoll instance over what it sleeps on
    Pause::Kind pause = Pause::Kind::work;
    double idle_since_ns = 0;
    double due_ns = TimedEngine::never;
    std::uint64_t order = 0;
  };

  void resume(Thread& thread);
  void suspend(Thread& thread, const Pause& pause, Descriptor watched);
  void set_due(Thread& thread, double time_ns);
  void wake_sleepers();
  void wake_spinners(pid_t process);
  double wake_delay_ns();

  const HostProfile host_;
  const std::uint64_t seed_;
  TimedEngine engine_;
  Server server_;
  std::mt19937_64 random_;
  Descriptor sleepers_;
  double time_ns_ = 0;
  bool may_have_woken_ = false;
  std::map<pid_t, Process> processes_;
  std::list<Thread> threads_;
  std::map<std::pair<double, std::uint64_t>, Thread*> due_;
  std::uint64_t scheduled_ = 0;
};

}  // namespace perf_shim::nic

#pragma once

#include <unistd.h>

#include <unordered_map>

#include "perf_shim/schedule/respite.hpp"
#include "perf_shim/ucx/endpoint.hpp"

namespace perf_shim::ucx {

// One rc_mlx5 interface: a worker's use of a port. It counts all that its endpoints send, and lets
// it pass unless the port is contended or capped. Only the worker's own calls move what it holds.
class Interface : Pinned {
 public:
  Interface(Table& table, void* worker, const Library& library)
      : real(table), table_(table), worker_(worker), library_(library) {}
  ~Interface();

  const Table real;
  [[nodiscard]] ZeroCopy zero_copy(Direction direction) const {
    return direction == Direction::outbound ? real.put_zcopy : real.get_zcopy;
  }

  // UCX may make an endpoint on a thread of its own.
  Status create(const void* parameters, Handle** made);
  void destroy(Handle* handle);
  // Null for one whose QP we did not see.
  Endpoint* find(Handle* handle) { return handle == last_handle_ ? last_found_ : look_up(handle); }

  [[nodiscard]] bool is_holding() const { return held_endpoints_ > 0; }
  [[nodiscard]] bool refuses_sends(Handle* handle);
  Status send(Handle* handle, const Transfer& transfer);
  // A send that is never held back.
  [[gnu::always_inline]] void count(Direction direction, std::uint64_t length) {
    if (length >= glance(glance(limits_)->free_below_bytes)) [[unlikely]]
      return count_with_a_look(direction, length);
    puller_.meter.count_small(direction == Direction::inbound, length);
  }
  void note_fence();
  unsigned progress();

  // For its endpoints.
  [[nodiscard]] bool schedules(Direction direction) const;
  [[nodiscard]] bool is_inherited() const { return getpid() != process_; }
  struct Standing {
    bool was_held;
    bool is_held;
    bool is_busy;
    bool needs_progress;
  };
  void note_standing(const Standing& standing, std::list<Endpoint*>& own_entry,
                     std::list<Endpoint*>::iterator entry);
  void note_completion() { ++completions_; }
  void note_visit(std::int64_t now_ns);
  Look take_look() { return std::exchange(look_, Look::same); }

 private:
  [[gnu::noinline]] Endpoint* look_up(Handle* handle);
  void join_port(const Route& route);
  [[gnu::noinline]] void count_with_a_look(Direction direction, std::uint64_t length);
  void note_burst(Direction direction, std::uint64_t length);

  std::size_t held_endpoints_ = 0;
  std::atomic<PassingLimits*> limits_{&no_limits};
  Puller puller_;
  CountedQp copies_{CountedQp::Kind::copies};

  Table& table_;
  void* const worker_;
  const Library library_;
  const pid_t process_ = getpid();
  int callback_ = Library::no_callback;

  Lock lock_;  // for the next one, and for joining the port
  std::unordered_map<Handle*, std::shared_ptr<Endpoint>> endpoints_;
  Handle* last_handle_ = nullptr;
  Endpoint* last_found_ = nullptr;
  std::list<Endpoint*> busy_;

  bool needs_progress_ = false;
  bool is_progressing_ = false;
  std::uint32_t completions_ = 0;  // since the port last heard of any
  std::uint32_t idle_polls_ = 0;   // since then
  Look look_ = Look::late;
  std::int64_t visited_ns_ = 0;  // zero: nothing has been held since
  Respite respite_;
  bool is_aside_ = false;

  // What the link cannot have carried yet of the transfers that it has been given.
  double link_bytes_per_ns_ = 0;
  PerDirection<double> unsent_bytes_;
  PerDirection<std::int64_t> sent_ns_;
  std::int64_t next_asking_ns_ = 0;
};

}  // namespace perf_shim::ucx

#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "perf_shim/interpose/route.hpp"
#include "perf_shim/queue/port.hpp"
#include "perf_shim/ucx/abi.hpp"

namespace perf_shim::ucx {

class Interface;

// One zero-copy put or get.
struct Transfer {
  Direction direction;
  std::span<const Iov> iovs;
  std::uint64_t length;
  std::uint64_t remote_address;
  Word remote_key;
  Completion* completion;  // may be null
};

// A UCX endpoint as a flow. It accepts one transfer at a time and posts that in pieces. Meanwhile
// it refuses all else, which UCX then hands it to be tried again: so order holds without copies.
// Under UCX's lock of the worker, but for the constructor.
class Endpoint : public std::enable_shared_from_this<Endpoint>, Pinned {
 public:
  Endpoint(Interface& interface, Puller& puller, std::shared_ptr<Route> route)
      : interface_(interface), route_(std::move(route)), queue_(puller) {}

  Handle* handle = nullptr;

  [[nodiscard]] bool refuses_sends() const { return transfer_ || (is_held_ && !is_retrying_); }
  [[nodiscard]] std::size_t waiting_requests() const { return waiting_; }

  // Nothing if it has to go as it is.
  std::optional<Status> accept(const Transfer& transfer);
  Status add_pending(Pending* request, unsigned flags);
  void purge(Purged purged, void* argument);
  Status flush(unsigned flags, Completion* completion);
  // The transport's own has been called. It is repeated behind what we hold.
  void note_fence();
  void destroy();

  // From the worker's progress. Returns whether anything has moved.
  bool progress();

 private:
  struct Accepted : Transfer {
    std::uint64_t offset = 0;
    Status failure = ok;
    bool is_released = false;  // the rest needs no leave
    bool is_followed_by_fence = false;
  };
  struct Piece : Completion {
    Endpoint* endpoint;
    Completion* owed;
    bool ends_transfer;
    Direction direction;
    std::uint64_t charged_bytes;
    std::uint64_t completed_bytes;  // the flow's count when it was posted
    std::int64_t posted_ns;
  };
  // Stands for all our requests in the transport's own line.
  struct Deputy : Pending {
    Endpoint* endpoint;
  };

  bool join_port();
  void tell_port(Look look);
  Status step();
  Status retry_first();
  Status post_pieces();
  Status post_piece(std::uint64_t bytes);
  void retire_oldest();
  void abandon();
  void end_transfer();
  void await_resources();
  void update_standing();
  static Status on_resources(Pending* deputy);

  Interface& interface_;
  const std::shared_ptr<Route> route_;
  Port* port_ = nullptr;  // from the first transfer that it accepts
  PulledQueue queue_;
  PulledQueue::News news_;
  PulledQueue::Leave leave_;
  bool has_news_ = false;

  std::optional<Accepted> transfer_;
  std::vector<Iov> iovs_;
  std::list<Piece> pieces_;  // in flight
  std::list<Piece> spare_pieces_;

  Pending* first_ = nullptr;
  Pending* last_ = nullptr;
  std::size_t waiting_ = 0;
  Deputy deputy_{{on_resources}, this};
  bool is_deputy_in_line_ = false;
  bool is_retrying_ = false;

  bool is_held_ = false;  // by us, and not by the transport
  // Its place in the interface's list, while it is not there.
  std::list<Endpoint*> own_entry_{this};
  const std::list<Endpoint*>::iterator entry_ = own_entry_.begin();
};

}  // namespace perf_shim::ucx

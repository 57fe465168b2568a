#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <vector>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::nic {

// A completion channel or the asynchronous event queue. An event begins with its object's handle.
template <class Event>
class EventQueue {
 public:
  EventQueue() {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    writer_ = Descriptor(ends[0]);
    reader_ = Descriptor(ends[1]);
  }

  [[nodiscard]] int reader() const { return reader_.get(); }

  void push(const Event& event) {
    unsent_.push_back(event);
    flush();
  }

  // The socket holds only so many; a kernel would hold them all.
  void flush() {
    while (!unsent_.empty() &&
           send(writer_.get(), &unsent_.front(), sizeof(Event), MSG_DONTWAIT | MSG_NOSIGNAL) > 0) {
      unsent_.pop_front();
    }
  }

  // Takes back the unread events of an object that is being destroyed. Returns their number.
  std::uint32_t revoke(std::uint64_t user_handle) {
    std::vector<Event> unread;
    for (Event event{}; recv(reader_.get(), &event, sizeof event, MSG_DONTWAIT) > 0;) {
      unread.push_back(event);
    }
    unsent_.insert(unsent_.begin(), unread.begin(), unread.end());
    const auto revoked = std::erase_if(unsent_, [&](const Event& event) {
      return std::memcmp(&event, &user_handle, sizeof user_handle) == 0;
    });
    flush();
    return static_cast<std::uint32_t>(revoked);
  }

 private:
  Descriptor writer_;
  Descriptor reader_;
  std::deque<Event> unsent_;
};

}  // namespace perf_shim::nic

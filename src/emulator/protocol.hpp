// How a process talks to the emulated NIC. Its "device file" is a socket; the NIC reads the
// arguments of a command from the process's memory, as a kernel would.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::nic {

inline constexpr std::string_view socket_name = "/nic.socket";  // under SYSFS_PATH
inline constexpr unsigned device_major = 231;
inline constexpr unsigned device_minor = 192;

struct Call {
  enum class Kind : std::uint64_t {
    open,       // with a descriptor for the process's memory
    ioctl,      // `value` is the address of the command
    thread,     // joins a simulation; Pauses and Resumptions follow
    map,        // answered with the descriptor behind the doorbell pages
    installed,  // `value` is the number that the last descriptor got; not answered
  };
  Kind kind;
  std::uint64_t value;
};

struct Answer {
  std::int64_t error;
  std::uint64_t descriptor_address;  // where the number of an attached descriptor belongs
};

// What the NIC cannot see of the work that a thread has just done.
struct HostWork {
  bool has_shim = false;
  std::uint32_t scheduler_passes = 0;
  bool goes_on = false;  // after catching up, so it did not begin with a poll
};

struct Pause {
  enum class Kind : std::uint8_t {
    work,      // on the CPU, and deaf to CQEs
    catch_up,  // the same, in the middle of a call: its process's other threads wait
    spin,      // until a CQE comes, on the CPU
    sleep,     // until the attached epoll instance, or the last one attached, is readable
  };
  Kind kind;
  HostWork work;
  std::int64_t until_ns;
};

struct Resumption {
  std::int64_t now_ns;
  std::int64_t cpu_ns;  // of the whole process
  std::uint64_t wakeups;
};

inline sockaddr_un address_under(std::string root) {
  sockaddr_un address{.sun_family = AF_UNIX};
  (root += socket_name).copy(&address.sun_path[0], sizeof address.sun_path - 1);
  return address;
}

template <class Message>
bool send_message(int socket, Message message, int attachment = -1) {
  iovec data{&message, sizeof message};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof attachment)> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  if (attachment >= 0) {
    header.msg_control = control.data();
    header.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(sizeof attachment);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &attachment, sizeof attachment);
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) == sizeof message;
}

template <class Message>
bool receive_message(int socket, Message& message, Descriptor& attachment) {
  int number = -1;
  iovec data{&message, sizeof message};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof number)> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC)) != sizeof message)
    return false;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    std::memcpy(&number, CMSG_DATA(rights), sizeof number);
  }
  attachment = Descriptor(number);
  return true;
}

}  // namespace perf_shim::nic

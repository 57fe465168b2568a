#include "perf_shim/log/warning.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <new>

#include "perf_shim/base/hash.hpp"
#include "perf_shim/base/posix.hpp"

namespace perf_shim {
namespace {

// Lock-free, so that it is safe after fork and at exit. A full table ends the warnings.
bool is_first_time(std::string_view message) {
  constinit static std::array<std::atomic<std::uint64_t>, 64> seen{};
  const std::uint64_t hash = stable_hash(std::as_bytes(std::span(message))) | 1U;
  for (auto& slot : seen) {
    std::uint64_t found = 0;
    if (slot.compare_exchange_strong(found, hash)) return true;
    if (found == hash) return false;
  }
  return false;
}

}  // namespace

void warn(std::initializer_list<std::string_view> message_parts) try {
  std::string message;
  for (const std::string_view part : message_parts) message += part;
  if (!is_first_time(message)) return;
  // A pipe that polls as writable takes this much without blocking.
  constexpr std::size_t max_message_bytes = 1000;
  const std::string line = "perf-shim: " + printable(message.substr(0, max_message_bytes)) + '\n';
  const CancellationDeferred cancellation_deferred;
  pollfd target{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
  if (poll(&target, 1, 0) == 1 && target.revents == POLLOUT) {
    [[maybe_unused]] const auto written = write(STDERR_FILENO, line.data(), line.size());
  }
} catch (const std::bad_alloc&) {
  return;
}

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  unsigned char previous = 0;
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    const bool utf8_control = previous == 0xc2 && code >= 0x80 && code < 0xa0;
    if (utf8_control) result.pop_back();
    if (code < 0x20 || code == 0x7f || utf8_control) {
      result += {'\\', 'x', digits[code / 16], digits[code % 16]};
    } else {
      result += character;
    }
    previous = code;
  }
  return result;
}

}  // namespace perf_shim

#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "perf_shim/base/posix.hpp"

namespace perf_shim {

struct Field {
  using Objects = std::span<const std::vector<Field>>;  // which hold no further objects

  const char* name;
  std::variant<std::string_view, int, unsigned, long, unsigned long, double, bool, Objects> value;
};

using Fields = std::initializer_list<Field>;

// JSON Lines, written by a thread of its own: a caller never waits for the disk or a pipe, and
// never sees an exception. Events beyond the log's rate or size are dropped and counted.
class DecisionLog : Pinned {
 public:
  static constexpr int format_version = 1;

  // `destination` is "none", "stderr" or a path with placeholders.
  DecisionLog(std::string_view destination, std::string tenant);
  ~DecisionLog();

  // The fields of the `subject` come first.
  void write(std::string_view event, Fields fields, Fields subject = {});

  // For the summary, which matters most when the log has run out of room.
  void write_last(std::string_view event, Fields fields);

  // Waits briefly for queued lines, then ends the thread. A later event starts it again.
  void close();

  [[nodiscard]] bool is_on() const { return destination_ != "none"; }
  [[nodiscard]] bool has_thread();
  [[nodiscard]] std::uint64_t dropped_events();

 private:
  struct Writer;

  bool has_room();
  void submit(std::string_view event, Fields fields, Fields subject);

  std::string destination_;
  std::string host_;
  std::string tenant_;

  std::mutex mutex_;
  std::unique_ptr<Writer> writer_;
  double event_allowance_;
  std::int64_t allowance_updated_ns_ = 0;
  std::uint64_t written_bytes_ = 0;
  std::uint64_t dropped_events_ = 0;
};

}  // namespace perf_shim

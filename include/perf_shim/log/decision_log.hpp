#pragma once

#include <concepts>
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

  Field(const char* key, std::string_view text) : name(key), value(text) {}
  Field(const char* key, const char* text) : Field(key, std::string_view(text)) {}
  Field(const char* key, double number) : name(key), value(number) {}
  Field(const char* key, std::same_as<bool> auto flag) : name(key), value(flag) {}
  Field(const char* key, Objects objects) : name(key), value(objects) {}
  template <std::integral T>
  requires(!std::same_as<T, bool>) Field(const char* key, T number)
      : name(key), value(static_cast<std::int64_t>(number)) {}

  const char* name;
  std::variant<std::string_view, std::int64_t, double, bool, Objects> value;
};

using Fields = std::initializer_list<Field>;

// JSON Lines, written by a thread of its own: a caller never waits for the disk or a pipe, and
// never sees an exception. Events beyond the log's rate or size are dropped and counted.
class DecisionLog : Pinned {
 public:
  static constexpr int format_version = 1;

  // `destination` is "none", "stderr" or a path in which %p stands for the PID.
  DecisionLog(std::string_view destination, std::string tenant);
  ~DecisionLog();

  // The fields of the `subject` come first.
  void write(std::string_view event, Fields fields, Fields subject = {});

  // For the summary, which matters most when the log has run out of room.
  void write_last(std::string_view event, Fields fields);

  // Waits briefly for queued lines, then ends the thread. A later event starts it again.
  void close();

  [[nodiscard]] bool has_thread();
  [[nodiscard]] std::uint64_t dropped_events();

 private:
  struct Writer;

  bool has_room();
  void submit(std::string_view event, Fields fields, Fields subject);

  std::string destination_;
  std::string tenant_;
  const bool enabled_;

  std::mutex mutex_;
  std::unique_ptr<Writer> writer_;
  double event_allowance_;
  std::int64_t allowance_updated_ns_ = 0;
  std::uint64_t written_bytes_ = 0;
  std::uint64_t dropped_events_ = 0;
};

}  // namespace perf_shim

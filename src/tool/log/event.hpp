// One line of a decision log. It may come from another release, or be damaged, so no field is sure.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace perf_shim::cli {

// Empty, or zero, unless the object has such a field.
std::string_view text_in(const nlohmann::json& object, const char* name);
double number_in(const nlohmann::json& object, const char* name);

struct LogEvent {
  std::string line;
  nlohmann::json fields;
  std::int64_t time_us = 0;  // since 1970
  std::int64_t pid = 0;

  [[nodiscard]] std::string_view text(const char* name) const { return text_in(fields, name); }
  [[nodiscard]] double number(const char* name) const { return number_in(fields, name); }
  [[nodiscard]] std::string_view kind() const { return text("event"); }
  [[nodiscard]] std::string_view tenant() const { return text("tenant"); }
  [[nodiscard]] std::string_view host() const { return text("host"); }
  [[nodiscard]] bool is_only_observed() const;
  // A copy without the line, and without arrays and objects, which could be nested to any depth.
  [[nodiscard]] LogEvent without_structures() const;

  [[nodiscard]] std::string process() const;  // "HOST TENANT[PID]"
  [[nodiscard]] std::string port() const;     // "mlx5_0:1", or as much of it as there is
  [[nodiscard]] std::string place() const;    // with the direction
};

// Nothing unless it is an event of a version that we know.
std::optional<LogEvent> parse_event(std::string line);

// "2030-01-31T14:00:59.250Z" in UTC; it may end after the day, the minute or the second.
std::optional<std::int64_t> parse_time_us(std::string_view text);
std::string format_time(std::int64_t time_us);

}  // namespace perf_shim::cli

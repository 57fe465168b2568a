#include "event.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "perf_shim/config/values.hpp"
#include "perf_shim/log/decision_log.hpp"

namespace perf_shim::cli {

std::string_view text_in(const nlohmann::json& object, const char* name) {
  const auto field = object.find(name);
  if (field == object.end() || !field->is_string()) return {};
  return field->get_ref<const std::string&>();
}

double number_in(const nlohmann::json& object, const char* name) {
  constexpr double most = 1e18;  // it still fits an integer
  const auto field = object.find(name);
  if (field == object.end() || !field->is_number()) return 0;
  return std::clamp(field->get<double>(), -most, most);
}

bool LogEvent::is_only_observed() const {
  const auto applied = fields.find("applied");
  return applied != fields.end() && applied->is_boolean() && !applied->get<bool>();
}

LogEvent LogEvent::without_structures() const {
  LogEvent flat{.time_us = time_us, .pid = pid};
  for (const auto& [name, value] : fields.items()) {
    if (!value.is_structured()) flat.fields[name] = value;
  }
  return flat;
}

std::string LogEvent::process() const {
  const bool is_own_tenant = tenant().ends_with(':' + std::to_string(pid));
  return fmt::format("{}{}{}{}", host(), host().empty() ? "" : " ", tenant(),
                     is_own_tenant ? "" : fmt::format("[{}]", pid));
}

std::string LogEvent::port() const {
  const std::string device(text("device"));
  return fields.contains("port") ? fmt::format("{}:{:g}", device, number("port")) : device;
}

std::string LogEvent::place() const {
  return text("direction").empty() ? port() : port() + ' ' + std::string(text("direction"));
}

std::optional<LogEvent> parse_event(std::string line) {
  LogEvent event{.fields = nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false)};
  const auto time_us = parse_time_us(event.text("time"));
  if (event.number("version") != DecisionLog::format_version || !time_us || event.kind().empty()) {
    return std::nullopt;
  }
  event.line = std::move(line);
  event.time_us = *time_us;
  event.pid = static_cast<std::int64_t>(event.number("pid"));
  return event;
}

std::optional<std::int64_t> parse_time_us(std::string_view text) {
  std::string words = lower_case(trimmed(text));
  if (words.ends_with('z')) words.pop_back();
  std::ranges::replace(words, 't', ' ');
  for (const char* format : {"%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%d"}) {
    tm utc{};
    const char* rest = strptime(words.c_str(), format, &utc);
    if (rest == nullptr) continue;
    const auto fraction = *rest == '.' ? parse_number(rest) : std::nullopt;
    if ((*rest != '\0' && !fraction) || fraction >= 1 || utc.tm_year < 70) return std::nullopt;
    return timegm(&utc) * 1'000'000 + std::llround(fraction.value_or(0) * 1e6);
  }
  return std::nullopt;
}

std::string format_time(std::int64_t time_us) {
  const time_t seconds = time_us / 1'000'000;
  tm utc{};
  gmtime_r(&seconds, &utc);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", utc.tm_year + 1900,
                     utc.tm_mon + 1, utc.tm_mday, utc.tm_hour, utc.tm_min, utc.tm_sec,
                     time_us % 1'000'000 / 1000);
}

}  // namespace perf_shim::cli

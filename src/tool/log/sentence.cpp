#include "sentence.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tool/ab/format.hpp"

namespace perf_shim::cli {
namespace {

// An event without a pattern, like one from a later release, lists its fields.
constexpr auto patterns = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"start", "release {release}, mode {mode}, weight {weight}, board {board}"},
    {"backend", "{backend}"},
    {"client", "{client}, split_imm {split_imm}"},
    {"passthrough", "a QP is not isolated"},
    {"bypass", "the job is not isolated"},
    {"unsplit", "{bytes} could not be split"},
    {"fabric_priority", ""},
    {"priority_refused", "a QP has the job's own path"},
    {"class", "{class}, was {previous}"},
    {"protection", "{state}"},
    {"window",
     "{regime}, {gbps} of the port's {port_gbps} Gb/s, share {share}, {window_bytes} in "
     "flight in pieces of {piece_bytes}, delay {delay_us} us"},
    {"turns", "{pauses} pauses and {stalls} stalls in {interval_us} us"},
    {"yielded", "protection yielded, with {window_bytes} in flight"},
    {"foreign_queue", "the idle delay is now {base_delay_us} us"},
    {"peer", "{peer}, queue {queue_us} us"},
    {"spread_paths", "source ports from {first_source_port}"},
    {"moves", "{moves} QPs took another path"},
    {"set", "{setting} is {value}, was {previous}"},
    {"delay",
     "short requests took {mean_us} us, at worst {worst_us} us, against {least_us} us at best"},
    {"progress", ""},
    {"summary", ""},
});

std::string field_text(const LogEvent& event, const std::string& name) {
  const auto field = event.fields.find(name);
  if (field == event.fields.end() || field->is_structured()) return "?";
  if (field->is_string()) return field->get<std::string>();
  if (!field->is_number()) return field->dump();
  const double number = event.number(name.c_str());
  if (name == "share") return fmt::format("{:.3g}%", 100 * number);
  if (name.ends_with("bytes")) return rounded_bytes(number);
  return number == std::floor(number) ? fmt::format("{:.0f}", number) : format_figure(number);
}

std::string filled(std::string_view pattern, const LogEvent& event) {
  std::string text;
  for (auto begin = pattern.find('{'); begin != std::string_view::npos; begin = pattern.find('{')) {
    const std::size_t end = pattern.find('}');
    text.append(pattern.substr(0, begin));
    text.append(field_text(event, std::string(pattern.substr(begin + 1, end - begin - 1))));
    pattern.remove_prefix(end + 1);
  }
  return text.append(pattern);
}

std::string listed_fields(const LogEvent& event) {
  constexpr std::array<std::string_view, 12> shown_elsewhere{
      "host",   "version", "time",      "pid",    "tenant", "event",
      "device", "port",    "direction", "reason", "fix",    "applied"};
  const bool is_count = event.kind() == "summary" || event.kind() == "progress";
  std::string text;
  for (const auto& [name, value] : event.fields.items()) {
    const bool says_nothing = value.is_structured() || (is_count && value == 0);
    if (says_nothing || std::ranges::count(shown_elsewhere, name) > 0) continue;
    text += (text.empty() ? "" : ", ") + name + ' ' + field_text(event, name);
  }
  return text;
}

}  // namespace

std::vector<std::string> event_names() {
  std::vector<std::string> names;
  names.reserve(patterns.size());
  for (const auto& [name, pattern] : patterns) names.emplace_back(name);
  return names;
}

std::string senders_in(const LogEvent& event) {
  const auto senders = event.fields.find("senders");
  if (senders == event.fields.end()) return {};
  std::string text;
  for (const nlohmann::json& sender : *senders) {
    const auto applied = sender.find("applied");
    text += fmt::format("{}{}{}", text.empty() ? "" : ", ", text_in(sender, "tenant"),
                        applied != sender.end() && *applied == false ? " (not held back)" : "");
  }
  return text;
}

std::string sentence_for(const LogEvent& event) {
  const auto* known =
      std::ranges::find_if(patterns, [&](auto& entry) { return entry.first == event.kind(); });
  const bool has_pattern = known != patterns.end() && !known->second.empty();
  std::string text(event.kind());
  if (const std::string place = event.place(); !place.empty()) text += " on " + place;
  text += ": " + (has_pattern ? filled(known->second, event) : listed_fields(event));
  if (event.number("cap_gbps") > 0) text += filled(", cap {cap_gbps} Gb/s", event);
  if (const std::string senders = senders_in(event); !senders.empty())
    text += ", beside " + senders;
  if (event.is_only_observed()) text += ", only observed";
  if (!event.text("reason").empty()) text += filled(" ({reason})", event);
  if (!event.text("fix").empty()) text += filled("; fix: {fix}", event);
  return text;
}

std::string rounded_bytes(double bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB"};
  std::size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < units.size(); ++unit) bytes /= 1024;
  const bool is_whole = bytes == std::floor(bytes);
  return (is_whole ? fmt::format("{:.0f}", bytes) : format_figure(bytes)) + ' ' + units[unit];
}

}  // namespace perf_shim::cli

#include "summary.hpp"

#include <fmt/core.h>

#include "perf_shim/log/warning.hpp"
#include "perf_shim/runtime/tally.hpp"
#include "sentence.hpp"
#include "tool/ab/format.hpp"

namespace perf_shim::cli {
namespace {

// Tenants, processes and causes together. It bounds our memory, whatever the log holds.
constexpr std::size_t max_summary_items = 50'000;
constexpr std::size_t max_totals = 32;
constexpr std::size_t max_named_rivals = 5;

constexpr std::array summed_fields{
    "requests",    "split_requests",   "sub_requests",      "pauses",
    "stalls",      "managed_qps",      "dropped_events",    "unmanaged_bytes",
    "paced_bytes", "would_pace_bytes", "would_hold_back_us"};

std::string duration_text(double duration_us) {
  if (duration_us > 0 && duration_us < 1e3) return format_figure(duration_us) + " us";
  if (duration_us < 1e6) return format_figure(duration_us / 1e3) + " ms";
  if (duration_us < 600e6) return format_figure(duration_us / 1e6) + " s";
  return format_figure(duration_us / 60e6) + " min";
}

std::string counted(double count, std::string_view one, std::string_view many) {
  return fmt::format("{:.0f} {}", count, count == 1 ? one : many);
}

std::string port_on_host(const LogEvent& event) {
  return std::string(event.host()) + ' ' + event.port();
}

bool is_held_back(const LogEvent& window) {
  const std::string_view regime = window.text("regime");
  return regime != "light" && regime != "bypass" &&
         (regime != "open" || window.number("cap_gbps") > 0);
}

// Empty for most events.
std::string remark_on(const LogEvent& event) {
  if (event.kind() == "set" || event.kind() == "priority_refused") return sentence_for(event);
  if (event.kind() != "peer" || event.text("queue") == "none") return "";
  return fmt::format("{} {} on {}: {}.",
                     event.text("queue") == "foreign" ? "It stopped heeding" : "Held back by",
                     event.text("peer"), event.place(), event.text("reason"));
}

}  // namespace

LogSummary::LogSummary()
    : wanted_spells_([this](const Spell& spell) {
        spell.cause.kind() == "class" ? add_presence(spell) : add_restraint(spell);
      }),
      other_spells_([this](const Spell& spell) {
        if (spell.cause.kind() == "class") add_presence(spell);
      }) {}

bool LogSummary::has_room() {
  is_partial_ |= ++items_ > max_summary_items;
  return !is_partial_;
}

void LogSummary::add(const LogEvent& event, bool wanted) {
  if (wanted) add_to_story(event);
  (wanted ? wanted_spells_ : other_spells_).add(event);
}

void LogSummary::add_to_story(const LogEvent& event) {
  const std::string tenant(event.tenant());
  if (!stories_.contains(tenant) && !has_room()) return;
  Story& story = stories_[tenant];
  const std::string name = event.process();
  if (!story.processes.contains(name) && !has_room()) return;
  Process& process = story.processes[name];
  story.period.include(event.time_us);

  const std::string_view kind = event.kind();
  // A process that has only probed a device writes a summary too, and then goes on.
  process.has_ended = kind == "summary";
  if (kind == "summary" || kind == "progress") {
    add_totals(event, process.totals, story);
  } else if (kind == "start") {
    for (const auto& [field, count] : std::exchange(process.totals, {}))
      story.earlier_totals[field] += count;
  } else if (kind == "delay") {
    add_suffering(event, story);
  } else if (kind == "passthrough" || kind == "bypass" || kind == "unsplit") {
    add_obstacle(event.fields, kind == "unsplit", story);
  } else if (const std::string remark = remark_on(event); !remark.empty()) {
    story.was_slowed |= kind == "peer" && event.text("queue") != "foreign";
    if (story.remarks.contains(remark) || has_room()) story.remarks.insert(remark);
  } else if (kind == "yielded") {
    const std::string cause = fmt::format("on {}: {}", event.place(), event.text("reason"));
    if (story.yields.contains(cause) || has_room()) ++story.yields[cause];
  } else if (kind == "foreign_queue") {
    story.remarks.insert(
        "Traffic that the shim does not manage delayed it: backing off did not help.");
  }
}

void LogSummary::add_totals(const LogEvent& summary, Counts& totals, Story& story) {
  totals.clear();
  for (const char* name : summed_fields) totals[name] = summary.number(name);
  for (const bool is_to_splitting : {false, true}) {
    const auto list = summary.fields.find(is_to_splitting ? "unsplit" : "unmanaged");
    if (list == summary.fields.end()) continue;
    for (const nlohmann::json& item : *list) {
      if (totals.size() == max_totals) break;
      add_obstacle(item, is_to_splitting, story);
      totals.emplace(text_in(item, "reason"), number_in(item, is_to_splitting ? "bytes" : "qps"));
    }
  }
}

void LogSummary::add_suffering(const LogEvent& delay, Story& story) {
  const std::string senders = senders_in(delay);
  const std::string description =
      fmt::format("On {} {}", delay.port(),
                  senders.empty() ? "with no bulk tenant on the board" : "beside " + senders);
  const double samples = delay.number("samples");
  if (samples <= 0 || (!story.sufferings.contains(description) && !has_room())) return;
  Suffering& suffering = story.sufferings[description];
  const double least_us = delay.number("least_us");
  suffering.least_us = suffering.samples > 0 ? std::min(suffering.least_us, least_us) : least_us;
  suffering.samples += samples;
  suffering.sum_us += samples * delay.number("mean_us");
  suffering.worst_us = std::max(suffering.worst_us, delay.number("worst_us"));
  suffering.total_us += delay.number("interval_us");
  if (senders.empty()) return;
  double gbps = 0;
  for (const nlohmann::json& sender : delay.fields["senders"]) gbps += number_in(sender, "gbps");
  suffering.senders_gbps = std::max(suffering.senders_gbps, gbps);
}

void LogSummary::add_obstacle(const nlohmann::json& fields, bool is_to_splitting, Story& story) {
  const std::string reason(text_in(fields, "reason"));
  if (story.obstacles.contains(reason) || !has_room()) return;
  story.obstacles[reason] = {is_to_splitting, std::string(text_in(fields, "fix"))};
}

void LogSummary::add_presence(const Spell& spell) {
  const LogEvent& cause = spell.cause;
  const std::tuple key(port_on_host(cause), cause.text("class") == "bulk",
                       std::string(cause.tenant()));
  if (cause.text("class") == "idle" ||
      (presences_.size() >= max_summary_items && !presences_.contains(key)))
    return;
  presences_[key].include(cause.time_us);
  presences_[key].include(spell.end_us);
}

void LogSummary::add_restraint(const Spell& spell) {
  const LogEvent& cause = spell.cause;
  const auto found = stories_.find(std::string(cause.tenant()));
  if (found == stories_.end() || !is_held_back(cause)) return;
  Story& story = found->second;
  story.was_slowed |= !cause.is_only_observed();

  const std::string_view regime = cause.text("regime");
  std::string why(regime == "open" ? "" : cause.text("reason"));
  // Without the figure, which moves with the tenant's other traffic.
  if (cause.number("cap_gbps") > 0)
    why += why.empty() ? "it has a rate cap" : ", and it has a rate cap";
  const std::string description = fmt::format(
      "on {}{}: {}", cause.place(), cause.is_only_observed() ? ", only observed" : "", why);
  if (!story.restraints.contains(description) && !has_room()) return;
  Restraint& restraint = story.restraints[description];
  if ((regime == "share" || regime == "protect") &&
      (restraint.ports.contains(port_on_host(cause)) || has_room())) {
    restraint.ports.insert(port_on_host(cause));
  }
  restraint.is_for_bulk = regime == "share";
  restraint.period.include(cause.time_us);
  restraint.period.include(spell.end_us);
  restraint.total_us += static_cast<double>(spell.end_us - cause.time_us);
  restraint.least_share = std::min(restraint.least_share, cause.number("share"));
  restraint.cap_gbps = std::max(restraint.cap_gbps, cause.number("cap_gbps"));
  // A regime begins before its rate is known.
  if (cause.number("gbps") == 0) return;
  restraint.last_gbps = cause.number("gbps");
  restraint.last_port_gbps = cause.number("port_gbps");
}

std::string LogSummary::rivals_of(const std::string& tenant, const Restraint& restraint) const {
  std::set<std::string> rivals;
  for (const std::string& own_port : restraint.ports) {
    for (auto entry = presences_.lower_bound({own_port, restraint.is_for_bulk, ""});
         entry != presences_.end() && rivals.size() <= max_named_rivals; ++entry) {
      const auto& [port, is_bulk, name] = entry->first;
      if (port != own_port || is_bulk != restraint.is_for_bulk) break;
      const Period& period = entry->second;
      if (name != tenant && period.end_us >= restraint.period.begin_us &&
          period.begin_us <= restraint.period.end_us) {
        rivals.insert(name);
      }
    }
  }
  std::string names;
  std::size_t count = 0;
  for (const std::string& name : rivals) {
    if (++count > max_named_rivals) return names + " and others";
    names += (names.empty() ? "" : ", ") + name;
  }
  return names;
}

void LogSummary::print_story(std::ostream& out, const std::string& tenant,
                             const Story& story) const {
  const auto say = [&out](const std::string& text) { out << printable(text) << '\n'; };
  const auto processes = static_cast<double>(story.processes.size());
  say(fmt::format("{}: {}, {} from {}", tenant, counted(processes, "process", "processes"),
                  duration_text(static_cast<double>(story.period.end_us - story.period.begin_us)),
                  format_time(story.period.begin_us)));
  if (!story.was_slowed) say("  The log shows no time in which the shim held it back.");
  for (const auto& [description, restraint] : story.restraints) {
    say(fmt::format("  {} for {}{} {}.",
                    story.was_slowed ? "Held back" : "It would have been held back",
                    duration_text(restraint.total_us / processes),
                    processes > 1 ? " per process" : "", description));
    const std::string rate =
        fmt::format(" Last logged rate: {} of the port's {} Gb/s.",
                    format_figure(restraint.last_gbps), format_figure(restraint.last_port_gbps));
    say(fmt::format("    Lowest share of a process: {:.3g}%.{}", 100 * restraint.least_share,
                    restraint.last_gbps > 0 ? rate : ""));
    if (restraint.cap_gbps > 0)
      say("    Highest cap of a process: " + format_figure(restraint.cap_gbps) + " Gb/s.");
    if (const std::string rivals = rivals_of(tenant, restraint); !rivals.empty()) {
      say(fmt::format("    {} tenants there at the time: {}",
                      restraint.is_for_bulk ? "Bulk" : "Protected", rivals));
    }
  }
  for (const auto& [description, suffering] : story.sufferings) {
    say(fmt::format("  {}, for {}{}:", description, duration_text(suffering.total_us / processes),
                    processes > 1 ? " per process" : ""));
    say(fmt::format(
        "    Its short requests took {} on average and {} at worst, against {} at best ({}).",
        duration_text(suffering.sum_us / suffering.samples), duration_text(suffering.worst_us),
        duration_text(suffering.least_us), counted(suffering.samples, "sample", "samples")));
    if (suffering.senders_gbps > 0)
      say("    The others sent up to " + format_figure(suffering.senders_gbps) + " Gb/s.");
  }
  for (const std::string& line : closing_lines(story)) say("  " + line);
}

std::vector<std::string> LogSummary::total_lines(Counts& totals, bool is_complete) {
  std::vector<std::string> lines;
  if (totals["pauses"] + totals["stalls"] > 0) {
    lines.push_back(fmt::format("Its QPs took turns: {}, and {} for lack of progress.",
                                counted(totals["pauses"], "pause", "pauses"),
                                counted(totals["stalls"], "stall", "stalls")));
  }
  if (is_complete || totals["requests"] > 0) {
    lines.push_back(fmt::format("{}{} on {}; {:.0f} split into {:.0f} pieces.",
                                is_complete ? "" : "At least ",
                                counted(totals["requests"], "request", "requests"),
                                counted(totals["managed_qps"], "managed QP", "managed QPs"),
                                totals["split_requests"], totals["sub_requests"]));
  }
  if (totals["paced_bytes"] > 0)
    lines.push_back(rounded_bytes(totals["paced_bytes"]) + " were paced.");
  if (totals["would_pace_bytes"] > 0) {
    lines.push_back(fmt::format("In mode auto, {} would have been paced, which it sent in {}.",
                                rounded_bytes(totals["would_pace_bytes"]),
                                duration_text(totals["would_hold_back_us"])));
  }
  return lines;
}

std::vector<std::string> LogSummary::closing_lines(const Story& story) {
  Counts totals = story.earlier_totals;
  double unfinished = 0;
  for (const auto& [name, process] : story.processes) {
    for (const auto& [field, count] : process.totals) totals[field] += count;
    unfinished += process.has_ended ? 0 : 1;
  }

  std::vector<std::string> lines;
  lines.reserve(story.yields.size());
  for (const auto& [cause, count] : story.yields) {
    lines.push_back(
        fmt::format("Protection yielded {} {}.", counted(count, "time", "times"), cause));
  }
  std::ranges::move(total_lines(totals, unfinished == 0), std::back_inserter(lines));
  for (const auto& [reason, obstacle] : story.obstacles) {
    // Many clients set their connections up over UD.
    if (reason == only_rc_is_scheduled && totals["unmanaged_bytes"] < 1_MiB) continue;
    const double total = totals[reason];
    const std::string amount =
        obstacle.is_to_splitting ? rounded_bytes(total) : counted(total, "QP", "QPs");
    lines.push_back(fmt::format("Not {}{}: {}. Fix: {}.",
                                obstacle.is_to_splitting ? "split" : "isolated",
                                total > 0 ? " (" + amount + ')' : "", reason, obstacle.fix));
  }
  lines.insert(lines.end(), story.remarks.begin(), story.remarks.end());
  if (unfinished > 0) {
    lines.push_back("No summary from " + counted(unfinished, "process", "processes") +
                    ", still running or killed: times and counts end at the last event.");
  }
  if (totals["dropped_events"] > 0) {
    lines.push_back("The log lacks " + counted(totals["dropped_events"], "event", "events") +
                    ", so the times may be wrong.");
  }
  return lines;
}

void LogSummary::print(std::ostream& out) {
  wanted_spells_.finish();
  other_spells_.finish();
  const char* separator = "";
  for (const auto& [tenant, story] : stories_) {
    if (story.processes.empty()) continue;
    out << std::exchange(separator, "\n");
    print_story(out, tenant, story);
  }
  if (is_partial_)
    out << "\nThe logs hold more processes than one summary can: give fewer, or --tenant.\n";
}

}  // namespace perf_shim::cli

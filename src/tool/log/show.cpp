#include "show.hpp"

#include <fmt/core.h>

#include "merger.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/config/configuration.hpp"
#include "perf_shim/config/values.hpp"
#include "perf_shim/log/warning.hpp"
#include "sentence.hpp"
#include "summary.hpp"
#include "trace.hpp"

namespace perf_shim::cli {
namespace {

constexpr std::int64_t follow_interval_ns = 200_ms;

std::optional<std::int64_t> bound_us(const char* flag, const std::string& text) {
  if (text.empty()) return std::nullopt;
  if (const auto time_us = parse_time_us(text)) return time_us;
  if (const auto age_ns = parse_ns(text);
      age_ns && *age_ns < static_cast<double>(wall_clock_ns())) {
    return (wall_clock_ns() - static_cast<std::int64_t>(*age_ns)) / 1_us;
  }
  throw std::runtime_error(
      refusal(flag, text, "a UTC time such as 2030-01-31T14:00, or an age such as 10m"));
}

class LogFilter {
 public:
  explicit LogFilter(const LogRequest& request)
      : request_(request),
        since_us_(bound_us("--since", request.since)),
        until_us_(bound_us("--until", request.until)) {
    const std::vector<std::string> known = event_names();
    for (const std::string& list : request.events) {
      for (const std::string& name : split_list(lower_case(list))) {
        if (std::ranges::count(known, name) == 0)
          throw std::runtime_error(refusal("--event", name, listed(known)));
        events_.push_back(name);
      }
    }
  }

  [[nodiscard]] bool passes(const LogEvent& event) const {
    const auto admits = [](const auto& list, const auto& value) {
      return list.empty() || std::find(list.begin(), list.end(), value) != list.end();
    };
    return admits(request_.tenants, event.tenant()) && admits(request_.hosts, event.host()) &&
           admits(request_.pids, event.pid) && admits(request_.devices, event.text("device")) &&
           admits(events_, event.kind()) && event.time_us >= since_us_.value_or(event.time_us) &&
           event.time_us <= until_us_.value_or(event.time_us);
  }

 private:
  const LogRequest& request_;
  std::vector<std::string> events_;
  std::optional<std::int64_t> since_us_;
  std::optional<std::int64_t> until_us_;
};

std::vector<std::string> log_paths(const LogRequest& request) {
  if (!request.paths.empty()) return request.paths;
  const Configuration configuration = read_configuration();
  if (!configuration.problems.empty())
    throw std::runtime_error(configuration.problems.in_one_line());
  const std::string& log = configuration.settings.log;
  if (log == "none" || log == "stderr") {
    throw std::runtime_error("give the log to read; a job writes one with PERF_SHIM_LOG=FILE");
  }
  return {log};
}

std::string line_for(const LogEvent& event, const LogRequest& request) {
  if (request.prints_json) return std::string(trimmed(event.line));
  return printable(
      fmt::format("{} {} {}", format_time(event.time_us), event.process(), sentence_for(event)));
}

void report_gaps(const LogMerger& logs, std::uint64_t events, std::uint64_t shown,
                 std::ostream& notes) {
  for (const auto& [path, count] : logs.skipped_lines()) {
    // One line alone may be the first, cut off.
    if (events == 0 && count > 1)
      throw std::runtime_error(path + " is not a decision log of version 1");
    notes << fmt::format("perf-shim: {}: skipped {} cut-off or foreign line{}\n", printable(path),
                         count, count == 1 ? "" : "s");
  }
  if (shown == 0)
    notes << (events == 0 ? "perf-shim: there are no events\n" : "perf-shim: no event matches\n");
}

}  // namespace

void show_logs(const LogRequest& request, std::ostream& out, std::ostream& notes) {
  const LogFilter filter(request);
  LogMerger logs(log_paths(request), request.follows);
  std::optional<LogSummary> summary;
  std::optional<TraceWriter> trace;
  if (request.summarises) summary.emplace();
  if (request.traces) trace.emplace(out);

  std::uint64_t events = 0;
  std::uint64_t shown = 0;
  while (out) {
    const std::optional<LogEvent> event = logs.next();
    if (!event) {
      if (!request.follows) break;
      sleep_for(follow_interval_ns);
      logs.look_again();
      continue;
    }
    const bool passes = filter.passes(*event);
    ++events;
    shown += passes ? 1 : 0;
    if (summary) {
      summary->add(*event, passes);
    } else if (passes && trace) {
      trace->add(*event);
    } else if (passes) {
      out << line_for(*event, request) << '\n';
      if (request.follows) out.flush();
    }
  }
  if (summary) summary->print(out);
  if (trace) trace->finish();
  out.flush();
  report_gaps(logs, events, shown, notes);
}

}  // namespace perf_shim::cli

#include "trace.hpp"

#include "perf_shim/log/warning.hpp"
#include "tool/json_text.hpp"

namespace perf_shim::cli {
namespace {

// Beyond it, processes that go on continue in new rows.
constexpr std::size_t max_trace_rows = 65536;

}  // namespace

TraceWriter::TraceWriter(std::ostream& out)
    : out_(out), spells_([this](const Spell& spell) { write_slice(spell); }) {
  out_ << R"({"displayTimeUnit":"ms","traceEvents":[)";
}

void TraceWriter::add(const LogEvent& event) {
  spells_.add(event);
  if (event.kind() == "window") {
    for (const char* name : {"gbps", "window_bytes", "delay_us"}) {
      write(event, "events",
            {{"ph", "C"}, {"name", event.place()}, {"args", {{name, event.number(name)}}}});
    }
  } else if (event.kind() != "class") {
    write(event, "events",
          {{"ph", "i"},
           {"s", "t"},
           {"name", event.kind()},
           {"args", event.without_structures().fields}});
  }
}

void TraceWriter::finish() {
  spells_.finish();
  out_ << "\n]}\n";
}

void TraceWriter::write_slice(const Spell& spell) {
  const LogEvent& cause = spell.cause;
  const bool is_class = cause.kind() == "class";
  write(cause, cause.place() + (is_class ? " class" : " regime"),
        {{"ph", "X"},
         {"name", cause.text(is_class ? "class" : "regime")},
         {"dur", spell.end_us - cause.time_us},
         {"args", cause.fields}});
}

void TraceWriter::write(const LogEvent& event, const std::string& track, nlohmann::json entry) {
  if (ids_.size() >= max_trace_rows) ids_.clear();
  const std::string process = printable(event.process());
  std::int64_t& pid = ids_[process];
  std::int64_t& tid = ids_[process + '\n' + track];
  if (pid == 0) {
    pid = ++last_id_;
    write_entry(
        {{"ph", "M"}, {"name", "process_name"}, {"pid", pid}, {"args", {{"name", process}}}});
  }
  if (tid == 0) {
    tid = ++last_id_;
    write_entry({{"ph", "M"},
                 {"name", "thread_name"},
                 {"pid", pid},
                 {"tid", tid},
                 {"args", {{"name", track}}}});
  }
  entry["pid"] = pid;
  entry["tid"] = tid;
  entry["ts"] = event.time_us;
  write_entry(entry);
}

void TraceWriter::write_entry(const nlohmann::json& entry) {
  out_ << std::exchange(separator_, ",\n") << json_text(entry);
}

}  // namespace perf_shim::cli

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "format.hpp"
#include "own_commands.hpp"
#include "perf_shim/log/warning.hpp"
#include "spread.hpp"
#include "table.hpp"

namespace perf_shim::cli {
namespace {

using Json = nlohmann::ordered_json;
using Runs = std::vector<CommandRun>;

bool has_failed(const CommandRun& run) { return run.exit_status != 0; }

// The first that is not zero.
int exit_status_of(const Runs& runs) {
  const auto failed = std::ranges::find_if(runs, has_failed);
  return failed != runs.end() ? failed->exit_status : 0;
}

Table::Row row_for(const std::string& number, const std::string& shim, const Runs& runs) {
  const Spread wall = spread_of(runs, &CommandRun::wall_seconds);
  std::string status = std::to_string(exit_status_of(runs));
  if (const auto failures = std::ranges::count_if(runs, has_failed); failures > 0) {
    status += fmt::format(" ({} of {} failed)", failures, runs.size());
  }
  return {number,
          shim,
          format_figure(wall.median),
          format_figure(wall.least) + '-' + format_figure(wall.most),
          format_figure(spread_of(runs, &CommandRun::cpu_seconds).median),
          status};
}

std::string attachment_note(const Runs& runs) {
  const auto attached = std::ranges::find_if(runs, &CommandRun::attached);
  if (attached == runs.end()) {
    return "the shim did NOT attach: no process logged a summary with send requests";
  }
  return fmt::format("the shim attached in {} of {} runs; back end: {}",
                     std::ranges::count_if(runs, &CommandRun::attached), runs.size(),
                     printable(attached->backend));
}

Json side_json(const Runs& runs, bool shimmed) {
  Json side;
  Json spreads;
  for (const auto& [name, field] : {std::pair("wall_seconds", &CommandRun::wall_seconds),
                                    std::pair("cpu_seconds", &CommandRun::cpu_seconds)}) {
    const Spread spread = spread_of(runs, field);
    side[name] = spread.median;
    spreads[name] = {{"min", spread.least}, {"max", spread.most}};
  }
  side["exit_status"] = exit_status_of(runs);
  if (shimmed) side["attached"] = std::ranges::all_of(runs, &CommandRun::attached);
  side["spread"] = spreads;
  for (const CommandRun& run : runs) {
    Json entry{{"wall_seconds", run.wall_seconds},
               {"cpu_seconds", run.cpu_seconds},
               {"exit_status", run.exit_status},
               {"stdout", run.file_stem + ".stdout"},
               {"stderr", run.file_stem + ".stderr"}};
    if (run.attached()) {
      entry["shim"] = {{"backend", run.backend},
                       {"requests", run.requests},
                       {"split_requests", run.split_requests}};
    }
    if (!run.passthrough_reason.empty()) entry["passthrough_reason"] = run.passthrough_reason;
    side["runs"].push_back(entry);
  }
  return side;
}

}  // namespace

bool all_succeeded(const CommandComparison& comparison) {
  return std::ranges::all_of(comparison.commands, [](const CommandRecord& record) {
    return exit_status_of(record.off) == 0 && exit_status_of(record.on) == 0;
  });
}

void print_commands(std::ostream& out, const CommandComparison& comparison) {
  Table table{{"command", "shim", "wall s", "range", "CPU s", "exit status"}};
  std::string notes;
  for (const CommandRecord& record : comparison.commands) {
    const std::string number = std::to_string(table.groups.size() + 1);
    out << number << ':';
    for (const std::string& word : record.words) out << ' ' << printable(word);
    out << '\n';
    table.groups.push_back({row_for(number, "off", record.off), row_for("", "on", record.on)});
    notes += fmt::format("Command {}: {}.\n", number, attachment_note(record.on));
    if (const std::string& reason = record.on.at(0).passthrough_reason; !reason.empty()) {
      notes +=
          fmt::format("Command {}: the shim left a QP alone: {}.\n", number, printable(reason));
    }
  }
  out << "Timed on this machine, with whatever device the commands found";
  if (const std::size_t repeats = comparison.commands.at(0).on.size(); repeats > 1) {
    out << "; median of " << repeats << " runs";
  }
  out << ".\n\n";
  print_table(out, table);
  out << '\n'
      << notes << "Output and decision logs: " << printable(comparison.directory.string()) << '\n';
}

Json commands_json(const CommandComparison& comparison) {
  Json report{{"version", 1}, {"directory", comparison.directory.string()}};
  for (const CommandRecord& record : comparison.commands) {
    report["commands"].push_back({{"command", record.words},
                                  {"off", side_json(record.off, false)},
                                  {"on", side_json(record.on, true)}});
  }
  return report;
}

}  // namespace perf_shim::cli

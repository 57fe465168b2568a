#include <fmt/core.h>

#include <algorithm>

#include "doctor.hpp"
#include "perf_shim/log/warning.hpp"
#include "tool/json_text.hpp"

namespace perf_shim::cli {
namespace {

const char* status_name(Finding::Status status) {
  return std::array{"ok", "warning", "problem"}[static_cast<std::size_t>(status)];
}

}  // namespace

bool has_problem(const Findings& findings) {
  return std::ranges::count(findings, Finding::Status::problem, &Finding::status) > 0;
}

void print_findings(std::ostream& out, const Findings& findings) {
  const auto print = [&](std::string_view status, std::string_view check, const std::string& text) {
    out << fmt::format("  {:<9}{:<11}{}\n", status, check, printable(text));
  };
  out << "This host\n";
  std::string device;
  for (const Finding& finding : findings) {
    if (std::exchange(device, finding.device) != finding.device)
      out << '\n' << printable(device) << '\n';
    print(status_name(finding.status), finding.check,
          finding.reason.empty() ? finding.result : finding.result + ": " + finding.reason);
    if (!finding.fix.empty()) print("", "", "Fix: " + finding.fix);
  }
  if (has_problem(findings)) {
    out << "\nFix the problems above.\n";
  } else if (std::ranges::count(findings, "mode", &Finding::check) > 0) {
    out << "\nThe host is ready, but in this mode the shim protects nobody.\n";
  } else {
    out << "\nNo problems found.\n";
  }
}

void print_findings_json(std::ostream& out, const Findings& findings) {
  nlohmann::ordered_json report{{"version", 1}, {"ok", !has_problem(findings)}};
  for (const Finding& finding : findings) {
    report["findings"].push_back({{"device", finding.device},
                                  {"check", finding.check},
                                  {"status", status_name(finding.status)},
                                  {"result", finding.result},
                                  {"reason", finding.reason},
                                  {"fix", finding.fix}});
  }
  out << json_text(report, 2) << '\n';
}

}  // namespace perf_shim::cli

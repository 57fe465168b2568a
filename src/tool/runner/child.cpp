#include "child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "launch.hpp"
#include "perf_shim/base/clock.hpp"
#include "perf_shim/config/settings.hpp"

namespace perf_shim::ab {
namespace {

namespace fs = std::filesystem;

std::string contents_of(const fs::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator(file), {}};
}

std::int64_t parse_time_ns(const std::string& rfc3339) {
  tm utc{};
  const char* fraction = strptime(rfc3339.c_str(), "%Y-%m-%dT%H:%M:%S.", &utc);
  return timegm(&utc) * 1_s + (fraction != nullptr ? std::strtol(fraction, nullptr, 10) * 1_us : 0);
}

}  // namespace

Child::Child(const Ticket& ticket, const Plan& plan, fs::path files, const fs::path& sysfs)
    : tenant_(ticket.tenant),
      files_(std::move(files)),
      has_shim_(plan.treatment == Treatment::shim && tenant_.managed) {
  std::array<int, 2> ends{};
  checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  control_ = Descriptor(ends[0]);
  const Descriptor input(ends[1]);
  const std::string program = cli::find_library(cli::Library::tenant);
  pid_ = checked(fork(), "fork");
  if (pid_ != 0) return;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(input.get(), STDIN_FILENO);
  dup2(open(file("out").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDOUT_FILENO);
  dup2(open(file("err").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
  try {
    prepare_environment(plan, sysfs, ticket.host);
    cli::execute({program, nlohmann::json(ticket).dump()});
  } catch (const std::exception& error) {
    std::ofstream(file("err")) << error.what();
    _exit(cli::own_failure_status);
  }
}

Child::~Child() {
  if (!has_ended()) kill(pid_, SIGKILL);
  if (!status_) waitpid(pid_, nullptr, 0);
}

bool Child::has_ended() {
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_.has_value();
}

void Child::fail(const std::string& what) const {
  std::string said = contents_of(file("err"));
  said.erase(said.find_last_not_of('\n') + 1);
  throw std::runtime_error("tenant " + tenant_.name + ' ' + what +
                           (said.empty() ? "" : ": " + said));
}

Figures Child::collect(std::int64_t timeout_ns, std::int64_t wall_start_ns) {
  for (const std::int64_t end_ns = monotonic_ns() + timeout_ns; !has_ended(); sleep_for(5_ms)) {
    if (monotonic_ns() > end_ns) fail("did not finish");
  }
  if (status_ != 0) fail("failed");
  auto figures = nlohmann::json::parse(contents_of(file("out"))).get<Figures>();
  figures.tenant = tenant_.name;
  std::ifstream log(file("log"));
  for (std::string line; std::getline(log, line);) {
    auto& event = figures.events.emplace_back(nlohmann::ordered_json::parse(line));
    event["run_ms"] = static_cast<double>(parse_time_ns(event["time"]) - wall_start_ns) / 1_ms;
  }
  // A preload that is missing is only a line on stderr.
  if (has_shim_ && (figures.events.empty() || figures.events.back().value("requests", 0) == 0)) {
    fail("ran without the shim");
  }
  return figures;
}

// The run must not depend on the caller's settings, or meet the host's other jobs on the board.
void Child::prepare_environment(const Plan& plan, const fs::path& sysfs, std::uint32_t host) const {
  for (const Option& option : options()) unsetenv(std::string(option.variable).c_str());
  setenv("PERF_SHIM_MODE", has_shim_ ? "auto" : "off", 1);
  if (!sysfs.empty()) {
    unsetenv("LD_PRELOAD");
    setenv("SYSFS_PATH", sysfs.c_str(), 1);
    cli::preload(cli::Library::emulated_nic);
  }
  if (!has_shim_) return;
  cli::preload(cli::Library::shim);
  setenv("PERF_SHIM_BACKEND", plan.backend.c_str(), 1);
  setenv("PERF_SHIM_TENANT", (tenant_.group.empty() ? tenant_.name : tenant_.group).c_str(), 1);
  setenv("PERF_SHIM_WEIGHT", std::to_string(tenant_.weight).c_str(), 1);
  if (tenant_.rate_cap_bytes_per_ns > 0) {
    const std::string cap = std::to_string(tenant_.rate_cap_bytes_per_ns * 8e3) + "Mbit";
    setenv("PERF_SHIM_RATE_CAP", cap.c_str(), 1);
  }
  if (tenant_.latency_target_ns > 0) {
    const std::string target = std::to_string(tenant_.latency_target_ns) + "ns";
    setenv("PERF_SHIM_LATENCY_TARGET", target.c_str(), 1);
  }
  const Settings fabric{.fabric_target_ns = tenant_.fabric_target_ns,
                        .spread_paths = tenant_.spread_paths};
  for (const Option* option : {find_option("fabric_target"), find_option("spread_paths")})
    setenv(std::string(option->variable).c_str(), option->show(fabric).c_str(), 1);
  if (!plan.split_imm.empty()) setenv("PERF_SHIM_SPLIT_IMM", plan.split_imm.c_str(), 1);
  if (tenant_.classes_each_qp) setenv("PERF_SHIM_CLASS", "per-qp", 1);
  if (tenant_.spins) setenv("PERF_SHIM_SPIN", "yes", 1);
  setenv("PERF_SHIM_DIR", (files_.parent_path() / ("board" + std::to_string(host))).c_str(), 1);
  setenv("PERF_SHIM_LOG", file("log").c_str(), 1);
  if (plan.chunk_bytes > 0) setenv("PERF_SHIM_CHUNK", std::to_string(plan.chunk_bytes).c_str(), 1);
}

}  // namespace perf_shim::ab

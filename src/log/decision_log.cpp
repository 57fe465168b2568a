#include "perf_shim/log/decision_log.hpp"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <spdlog/async_logger.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/base_sink.h>
#include <unistd.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "perf_shim/base/clock.hpp"
#include "perf_shim/log/path.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

constexpr double burst_events = 500;
constexpr double sustained_events_per_second = 10;
constexpr std::uint64_t max_log_bytes = 64_MiB;
constexpr std::uint64_t summary_reserve_bytes = 1_MiB;
constexpr std::size_t queue_lines = 512;
constexpr std::int64_t close_timeout_ns = 500_ms;

std::string rfc3339(std::int64_t time_ns) {
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(time_ns / 1_s), time_ns % 1_s / 1_us);
}

template <bool MayHoldObjects>
void add_fields(nlohmann::ordered_json& object, std::span<const Field> fields) {
  for (const Field& field : fields) {
    nlohmann::ordered_json& member = object[field.name];
    const auto assign = [&]<class T>(T value) {
      if constexpr (!std::same_as<T, Field::Objects>) {
        member = value;
      } else if constexpr (MayHoldObjects) {
        member = nlohmann::ordered_json::array();
        for (const std::vector<Field>& inner : value)
          add_fields<false>(member.emplace_back(), inner);
      }
    };
    std::visit(assign, field.value);
  }
}

}  // namespace

// Runs on the log's thread, where even open() may block and SIGPIPE is harmless. One write per
// line, so that processes can append to one file.
class LineSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit LineSink(std::string destination) : destination_(std::move(destination)) {}

  std::atomic<std::uint64_t> written{0};  // lines
  std::atomic<std::uint64_t> failed{0};

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const bool is_written = append({message.payload.data(), message.payload.size()});
    if (!is_written)
      warn({"cannot write the log ", destination_, " (PERF_SHIM_LOG): ", error_text(errno)});
    ++(is_written ? written : failed);
  }

  void flush_() override {}

  bool append(std::string_view line) {
    constexpr int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY;
    int target = destination_ == "stderr" ? STDERR_FILENO : file_.get();
    if (target < 0) {
      target = open(destination_.c_str(), flags, 0666);
      if (target < 0) return false;
      file_ = GuardedDescriptor(target);
    }
    for (ssize_t size = 0; !line.empty(); line.remove_prefix(static_cast<std::size_t>(size))) {
      size = ::write(target, line.data(), line.size());
      if (size <= 0) return false;
    }
    return true;
  }

  std::string destination_;
  GuardedDescriptor file_;
};

// A private logger: spdlog's registry and default logger belong to the application.
struct DecisionLog::Writer {
  using Pool = spdlog::details::thread_pool;

  [[nodiscard]] std::uint64_t lost() const { return sink->failed + pool->overrun_counter(); }
  [[nodiscard]] bool is_idle() const { return sink->written + lost() == submitted; }

  std::shared_ptr<LineSink> sink;
  std::shared_ptr<Pool> pool = std::make_shared<Pool>(queue_lines, 1);
  std::shared_ptr<spdlog::async_logger> logger = std::make_shared<spdlog::async_logger>(
      "decisions", sink, pool, spdlog::async_overflow_policy::overrun_oldest);
  std::uint64_t submitted = 0;
};

DecisionLog::DecisionLog(std::string_view destination, std::string tenant)
    : destination_(expanded(absolute_pattern(destination), own_placeholders(tenant))),
      host_(host_name()),
      tenant_(std::move(tenant)),
      event_allowance_(burst_events) {}

DecisionLog::~DecisionLog() {
  close();
  // Joining a thread that is stuck in write() would hang.
  [[maybe_unused]] const Writer* stuck = writer_.release();
}

void DecisionLog::write(std::string_view event, Fields fields, Fields subject) {
  if (destination_ == "none") return;
  const std::lock_guard guard(mutex_);
  if (has_room()) return submit(event, fields, subject);
  ++dropped_events_;
}

void DecisionLog::write_last(std::string_view event, Fields fields) {
  if (destination_ == "none") return;
  const std::lock_guard guard(mutex_);
  if (written_bytes_ < max_log_bytes) submit(event, fields, {});
}

bool DecisionLog::has_room() {
  const std::int64_t now_ns = monotonic_ns();
  const double elapsed_seconds = static_cast<double>(now_ns - allowance_updated_ns_) / 1_s;
  allowance_updated_ns_ = now_ns;
  event_allowance_ =
      std::min(event_allowance_ + elapsed_seconds * sustained_events_per_second, burst_events);
  if (event_allowance_ < 1 || written_bytes_ >= max_log_bytes - summary_reserve_bytes) return false;
  event_allowance_ -= 1;
  return true;
}

void DecisionLog::submit(std::string_view event, Fields fields, Fields subject) try {
  nlohmann::ordered_json object{{"version", format_version},
                                {"time", rfc3339(wall_clock_ns())},
                                {"host", host_},
                                {"pid", getpid()},
                                {"tenant", tenant_},
                                {"event", event}};
  add_fields<true>(object, subject);
  add_fields<true>(object, fields);
  const std::string line =
      object.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) + '\n';
  if (!writer_) {
    const SignalsBlocked signals_blocked;
    writer_ = std::make_unique<Writer>(Writer{std::make_shared<LineSink>(destination_)});
  }
  ++writer_->submitted;
  writer_->logger->log(spdlog::level::info, spdlog::string_view_t(line));
  written_bytes_ += line.size();
} catch (const std::exception& error) {
  ++dropped_events_;
  warn({"cannot start the log (PERF_SHIM_LOG): ", error.what()});
}

void DecisionLog::close() {
  const std::lock_guard guard(mutex_);
  if (writer_ && wait_until([&] { return writer_->is_idle(); }, close_timeout_ns)) {
    dropped_events_ += writer_->lost();
    writer_.reset();
  }
}

bool DecisionLog::has_thread() {
  const std::lock_guard guard(mutex_);
  return writer_ != nullptr;
}

std::uint64_t DecisionLog::dropped_events() {
  const std::lock_guard guard(mutex_);
  return dropped_events_ + (writer_ ? writer_->lost() : 0);
}

}  // namespace perf_shim

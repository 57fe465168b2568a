#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "perf_shim/host/record.hpp"

namespace perf_shim {

// Whether it has the form PORT.ID, as in "0000:3b:00.0-1.e5adc31e75823a95".
bool is_record_name(std::string_view name);

// One look into the board's directory, in which any user may have put anything. Never blocks.
class Listing {
 public:
  // Bounds the time and the memory that a flooded directory can cost us.
  static constexpr int most_entries = 32768;

  using Identity = std::pair<dev_t, ino_t>;

  explicit Listing(const std::string& directory);

  // Zero, or why the directory cannot be read or an entry was missed for lack of resources.
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] int entries_seen() const { return entries_seen_; }
  [[nodiscard]] bool is_cut_short() const { return entries_seen_ == most_entries; }
  [[nodiscard]] Identity identity() const;

  // The next entry's name, until the next call. Empty at the end.
  std::string_view next();

  std::optional<Record> record(const std::string& name);
  std::optional<SignedOrder> order(const std::string& name);
  // Returns the part of `bytes` that the file fills.
  std::span<std::byte> read(const std::string& name, std::span<std::byte> bytes,
                            struct stat* status = nullptr);
  [[nodiscard]] std::optional<struct stat> status(const std::string& name) const;

  // Removes the file, if we may, and if its process has not written to it since `since_ns`. One
  // that was only stopped puts its record back.
  void clear_away(const std::string& name, const std::optional<Record>& record,
                  std::int64_t since_ns) const;

 private:
  [[nodiscard]] int descriptor() const;

  std::unique_ptr<DIR, int (*)(DIR*)> directory_;
  int error_;
  int entries_seen_ = 0;
};

}  // namespace perf_shim

#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "perf_shim/host/orders.hpp"

namespace perf_shim {

// One pass over the board's directory, in which any user may have put anything. Never blocks.
class Listing {
 public:
  explicit Listing(const std::string& directory);

  // Zero, or why the directory cannot be read or an entry was missed for lack of resources.
  [[nodiscard]] int error() const { return error_; }
  [[nodiscard]] int entries_seen() const { return entries_seen_; }

  // The next entry's name, until the next call. Empty at the end.
  std::string_view next();

  std::optional<Record> record(const std::string& name);
  std::optional<SignedOrder> order(const std::string& name);
  [[nodiscard]] std::optional<struct stat> status(const std::string& name) const;
  void remove(const std::string& name) const;

  // The limit bounds the time that a flooded directory can cost us.
  [[nodiscard]] bool is_cut_short() const { return entries_seen_ == 8192; }

 private:
  [[nodiscard]] int descriptor() const;
  bool read(const std::string& name, Block& bytes, struct stat* status);

  std::unique_ptr<DIR, int (*)(DIR*)> directory_;
  int error_;
  int entries_seen_ = 0;
};

}  // namespace perf_shim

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

  // Moves to the next entry. Returns false at the end.
  bool next();

  // Of the current entry.
  [[nodiscard]] std::string_view name() const { return name_; }
  std::optional<Record> record();
  std::optional<SignedOrder> order();
  [[nodiscard]] std::optional<struct stat> status() const;
  void remove() const;

 private:
  bool read(Block& bytes, struct stat* status);

  std::unique_ptr<DIR, int (*)(DIR*)> directory_;
  int error_;
  int entries_seen_ = 0;
  const char* name_ = "";
};

}  // namespace perf_shim

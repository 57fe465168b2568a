#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "perf_shim/host/record.hpp"

namespace perf_shim {

class Listing;

// The other processes' records on one port, as last read. If every process read them all on every
// heartbeat, the host's cost would grow with the square of their number. So in a crowd we read
// those that are new, urgent or carry much of the traffic, and the rest in rotation.
class Neighbourhood {
 public:
  // For each of the port's files in a listing, and then refresh().
  void note_file(std::string_view name);
  void note_urgent(std::string_view name);

  // Returns how many records it read.
  int refresh(Listing& listing, std::int64_t wall_now_ns);

  // Valid until the next refresh.
  [[nodiscard]] std::vector<const Record*> live_records() const;

 private:
  struct Entry {
    std::optional<Record> record;  // if it was live
    std::uint64_t turn = 0;
    bool is_listed = true;
    bool is_due = true;
  };

  static void read(Listing& listing, const std::string& name, Entry& entry,
                   std::int64_t wall_now_ns);

  std::map<std::string, Entry, std::less<>> entries_;  // by file name
  std::uint64_t files_seen_ = 0;
};

}  // namespace perf_shim

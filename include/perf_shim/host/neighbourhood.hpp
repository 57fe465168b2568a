#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "perf_shim/host/listing.hpp"

namespace perf_shim {

// The other processes' records on one port, as last read. If every process read them all on every
// heartbeat, the host's cost would grow with the square of their number. So in a crowd we read
// those that are new, urgent or carry much of the traffic, and a fixed number of the rest.
class Neighbourhood {
 public:
  // More neighbours than this are a crowd.
  static constexpr std::size_t most_read_in_full = 32;

  // For each of the port's files in a listing, and then end_listing().
  void note_file(std::string_view name);
  void end_listing(bool is_whole);

  // Has the file read at each refresh until then, and at least once.
  void note_change(std::string_view name, std::int64_t for_ns = 0);
  void forget(std::string_view name);
  // After a time in which we heard of no changes.
  void doubt_all();

  struct Outcome {
    int reads = 0;
    bool has_changed = false;  // enough to decide anew
  };
  Outcome refresh(Listing& listing, std::int64_t wall_now_ns);

  // Valid from a refresh until any other call.
  [[nodiscard]] const std::vector<const Record*>& live_records() const { return records_; }

 private:
  struct Entry {
    std::optional<Record> record;     // if it was live
    double counted_bytes_per_ns = 0;  // at the last count
    std::int64_t due_for_ns = 0;
    std::int64_t due_until_ns = 0;
    bool is_listed = false;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;  // by file name

  // Some of the entries, in no order but that of their turns.
  struct Rotation {
    std::map<std::string_view, Entry*> members;
    std::string last;

    // Returns whether it has come round.
    bool pass_on(std::size_t count, std::map<std::string_view, Entry*>& due);
  };

  Entries::iterator entry_for(std::string_view name);
  Entries::iterator erase(Entries::iterator entry);
  void read(Listing& listing, std::string_view name, Entry& entry, std::int64_t wall_now_ns);
  void count();

  Entries entries_;
  Rotation live_;
  Rotation silent_;  // dead, stopped, or no record at all
  std::map<std::string_view, Entry*> due_;
  std::map<std::string_view, Entry*> heavy_;
  std::vector<const Record*> records_;
  double heavy_bytes_per_ns_ = 0;
  std::int64_t turn_ns_ = 0;
  bool has_changed_ = true;
};

}  // namespace perf_shim

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/host/record.hpp"

namespace perf_shim {

// Names a port alike in every process and container.
inline std::string board_key(std::uint64_t node_guid, unsigned port_number) {
  return std::to_string(node_guid) + '-' + std::to_string(port_number);
}

// The directory in which a host's processes meet. Each keeps one record per port there and reads
// the others'. If it is unusable there is one warning and no neighbours, until it works again.
class Board : Pinned {
 public:
  static constexpr std::int64_t heartbeat_ns = 200_ms;
  // A killed or stopped neighbour is forgotten within this and one heartbeat.
  static constexpr std::int64_t record_lifetime_ns = 750_ms;

  explicit Board(std::string directory);
  ~Board();

  // Neighbours read an `urgent` record at once, and any other on their next heartbeat.
  void publish(const std::string& port, const Record& record, bool urgent);
  void withdraw(const std::string& port);

  // The other processes' live records.
  std::vector<Record> read(const std::string& port, std::int64_t wall_now_ns);

  // Readable after an urgent change. Negative if the kernel has no watch to spare.
  [[nodiscard]] int change_descriptor() const { return changes_.get(); }
  void acknowledge_changes();

 private:
  void prepare_directory();
  void report(std::string_view action);
  [[nodiscard]] std::string file_name(const std::string& port) const;

  std::string directory_;
  std::string own_id_;
  Descriptor changes_;
  std::map<std::string, Descriptor> own_files_;
  std::map<std::string, Record> last_read_;  // by file name
  bool reported_ = false;
};

}  // namespace perf_shim

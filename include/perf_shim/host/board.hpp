#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/host/neighbourhood.hpp"
#include "perf_shim/host/record.hpp"

namespace perf_shim {

// Names a physical port alike in every process and container, whatever its device is called there:
// by the PCI address of the physical function, or else by the node's GUID. `sysfs_directory` is the
// device's, as in ibv_device::ibdev_path.
std::string physical_port_key(const std::string& sysfs_directory, std::uint64_t node_guid,
                              unsigned port_number);

// The directory in which a host's processes meet. Each keeps one record per port there and reads
// the others'. If it is unusable there is one warning and no neighbours, until it works again.
class Board : Pinned {
 public:
  static constexpr std::int64_t heartbeat_ns = 200_ms;
  // A killed or stopped neighbour is forgotten within this and one heartbeat.
  static constexpr std::int64_t record_lifetime_ns = 700_ms;

  struct View {
    std::vector<const Record*> records;              // the others' live ones, until the next read
    std::optional<std::vector<SignedOrder>> orders;  // none if we could not tell
    int cost = 0;                                    // in records read
    bool has_changed = true;  // false only in a crowd, if the records say much as they did
  };

  // Creates the directory, open to all users, unless it exists. Returns false with errno.
  static bool create(const std::string& directory);
  static bool is_live(const Record& record, std::int64_t wall_now_ns) {
    return record.written_ns > wall_now_ns - record_lifetime_ns &&
           record.written_ns <= wall_now_ns + record_lifetime_ns;
  }

  explicit Board(std::string directory);
  ~Board();

  [[nodiscard]] const std::string& directory() const { return directory_; }

  // Neighbours read an `urgent` record at once, and any other on their next heartbeat.
  void publish(const std::string& port, const Record& record, bool urgent);
  void withdraw(const std::string& port);

  View read(const std::string& port, std::uint64_t tenant_id, std::int64_t wall_now_ns);

  // Readable after an urgent change. Negative if the kernel has no watch to spare.
  [[nodiscard]] int change_descriptor() const { return changes_.get(); }
  bool acknowledge_changes();  // returns whether any concerned a port that we read
  // Whether the port has had such a change since the last call.
  bool take_news(const std::string& port);

 private:
  struct OwnFile {
    std::string name;
    GuardedDescriptor descriptor;
    std::int64_t written_ns = 0;
  };
  struct Place {
    Neighbourhood neighbourhood;
    bool has_news = false;
  };

  [[nodiscard]] std::string path_of(const OwnFile& file) const {
    return directory_ + '/' + file.name;
  }
  void watch();
  void stop_watching();
  bool note_change(std::string_view name, std::uint32_t kinds);
  [[nodiscard]] bool is_own(std::string_view port, std::string_view name) const;
  [[nodiscard]] bool needs_listing(const Listing& listing, std::int64_t wall_now_ns) const;
  void list(Listing& listing, std::int64_t wall_now_ns);
  std::vector<SignedOrder> orders_for(std::uint64_t tenant_id, Listing& listing);
  OwnFile create_file(const std::string& port);
  void report(std::string_view action);

  std::string directory_;
  GuardedDescriptor changes_;
  int watch_ = -1;
  std::map<std::string, OwnFile, std::less<>> own_files_;  // by port
  std::map<std::string, Place, std::less<>> places_;       // likewise
  struct OrderFile {
    std::optional<SignedOrder> order;
    bool is_due = true;
  };
  std::map<std::string, OrderFile, std::less<>> order_files_;  // by name

  // The watch keeps what we know up to date between two listings.
  std::optional<Listing::Identity> listed_directory_;
  std::int64_t listed_ns_ = 0;
  int listed_entries_ = 0;
  bool reported_ = false;
};

}  // namespace perf_shim

#include "perf_shim/host/board.hpp"

#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "perf_shim/log/warning.hpp"

namespace perf_shim {
namespace {

bool is_pci_address(const std::string& name) {
  int length = 0;
  std::sscanf(name.c_str(), "%*8[0-9a-f]:%*2[0-9a-f]:%*2[0-9a-f].%*1[0-7]%n", &length);
  return length > 0 && static_cast<std::size_t>(length) == name.size();
}

// Empty if the device is not on the PCI bus.
std::string physical_function_of(const std::filesystem::path& sysfs_directory) {
  std::error_code error;
  std::filesystem::path function = canonical(sysfs_directory / "device", error);
  // A sub-function is a child of its PCI function, and a virtual function points to its parent.
  if (!is_pci_address(function.filename())) function = function.parent_path();
  if (!is_pci_address(function.filename())) return {};
  const std::string parent = read_symlink(function / "physfn", error).filename();
  return is_pci_address(parent) ? parent : function.filename().string();
}

// Listing an entry and weighing its record cost about this part of reading it.
constexpr int entries_per_read = 4;

bool is_linked(const GuardedDescriptor& file) {
  struct stat status {};
  return fstat(file.get(), &status) == 0 && status.st_nlink > 0;
}

}  // namespace

std::string physical_port_key(const std::string& sysfs_directory, std::uint64_t node_guid,
                              unsigned port_number) {
  const std::string address = physical_function_of(sysfs_directory);
  return (address.empty() ? id_text(node_guid) : address) + '-' + std::to_string(port_number);
}

bool Board::create(const std::string& directory) {
  if (access(directory.c_str(), F_OK) == 0) return true;
  // Like /tmp: anyone may add a record, and only its owner may remove it.
  constexpr mode_t shared = 01777;
  // Under another name until it has that mode, or a process killed in between would leave the board
  // closed to other users.
  std::string draft = directory.substr(0, directory.find_last_not_of('/') + 1) + ".XXXXXX";
  if (mkdtemp(draft.data()) == nullptr) return false;
  chmod(draft.c_str(), shared);
  if (renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, directory.c_str(), RENAME_NOREPLACE) == 0) {
    return true;
  }
  // Somebody was faster, or the file system cannot rename in that way.
  rmdir(draft.c_str());
  if (mkdir(directory.c_str(), shared) != 0) return errno == EEXIST;
  return chmod(directory.c_str(), shared) == 0;
}

Board::Board(std::string directory)
    : directory_(std::move(directory)), changes_(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {
  std::error_code ignored;  // the job may change its working directory later
  if (const auto path = std::filesystem::absolute(directory_, ignored); !path.empty()) {
    directory_ = path;
  }
  prepare_directory();
  if (faccessat(AT_FDCWD, directory_.c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0) report("use");
}

Board::~Board() {
  for (const auto& [port, file] : own_files_) unlink(path_of(file).c_str());
}

void Board::prepare_directory() {
  if (!create(directory_)) report("create");
  // Not IN_MODIFY: heartbeats must not wake the whole host.
  inotify_add_watch(changes_.get(), directory_.c_str(), IN_ATTRIB | IN_DELETE | IN_MOVED_TO);
}

void Board::report(std::string_view action) {
  const int error = errno;
  if (std::exchange(reported_, true)) return;
  warn({"cannot ", action, " the board directory ", directory_,
        " (PERF_SHIM_DIR): ", error_text(error), "; this job runs without coordination"});
}

Board::OwnFile Board::create_file(const std::string& port) {
  prepare_directory();
  constexpr mode_t readable_by_all = 0644;
  // A new name each time, because anybody may have taken the old one.
  OwnFile file{port + '.' + id_text(random_id())};
  file.descriptor = GuardedDescriptor(
      open(path_of(file).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, readable_by_all));
  if (file.descriptor) fchmod(file.descriptor.get(), readable_by_all);
  return file;
}

void Board::publish(const std::string& port, const Record& record, bool urgent) {
  OwnFile& file = own_files_[port];
  if (!is_linked(file.descriptor)) {
    if (!file.name.empty()) unlink(path_of(file).c_str());
    file = create_file(port);
    // Whoever deleted our record may have been about to delete the directory.
    if (!file.descriptor && errno == ENOENT) file = create_file(port);
    if (!file.descriptor) return report("write to");
    urgent = true;
  }
  const Block bytes = encode(record);
  if (pwrite(file.descriptor.get(), bytes.data(), bytes.size(), 0) != record_bytes) {
    return report("write to");
  }
  if (urgent) futimens(file.descriptor.get(), nullptr);
}

void Board::withdraw(const std::string& port) {
  const auto own = own_files_.extract(port);
  if (own) unlink(path_of(own.mapped()).c_str());
}

Board::View Board::read(const std::string& port, std::uint64_t tenant_id,
                        std::int64_t wall_now_ns) {
  const std::string prefix = port + '.';
  const std::string tenant_prefix = order_prefix_for(tenant_id);
  const std::string host_prefix = order_prefix_for(std::nullopt);
  const auto own = own_files_.find(port);
  bool saw_own_file = false;
  std::vector<SignedOrder> orders;
  Neighbourhood& neighbourhood = neighbourhoods_[port];
  Listing listing(directory_);
  for (std::string_view name = listing.next(); !name.empty(); name = listing.next()) {
    if (own != own_files_.end() && name == own->second.name) {
      saw_own_file = true;
    } else if (name.starts_with(prefix)) {
      neighbourhood.note_file(name);
    } else if (name.starts_with(tenant_prefix) || name.starts_with(host_prefix)) {
      if (auto order = listing.order(std::string(name))) orders.push_back(std::move(*order));
    }
  }

  View view;
  view.cost =
      neighbourhood.refresh(listing, wall_now_ns) + listing.entries_seen() / entries_per_read;
  view.records = neighbourhood.live_records();
  if (listing.is_cut_short() || (listing.error() != 0 && listing.error() != ENOENT)) return view;
  view.orders = std::move(orders);
  // The directory has been moved away or mounted over, and our file with it.
  if (!saw_own_file && own != own_files_.end() && access(path_of(own->second).c_str(), F_OK) != 0) {
    own_files_.erase(own);
  }
  return view;
}

bool Board::acknowledge_changes() {
  std::array<char, 16_KiB> events;
  // Bounded, because the neighbours may be faster than we are.
  for (int reads = 0; reads < 64; ++reads) {
    const auto size = ::read(changes_.get(), events.data(), events.size());
    for (const char* next = events.data(); size > 0 && next < events.data() + size;) {
      inotify_event event;
      std::memcpy(&event, next, sizeof event);
      next += sizeof event;
      const std::string_view name(next, strnlen(next, event.len));
      for (auto& [port, neighbourhood] : neighbourhoods_) neighbourhood.note_urgent(name);
      next += event.len;
    }
    if (size < std::ssize(events) / 2) return size > 0 || reads > 0;
  }
  return true;
}

}  // namespace perf_shim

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

// Listing an entry costs about this part of reading it.
constexpr int entries_per_read = 4;
// A flood of files that we read once must not use up the budget for the reviews that follow.
constexpr int most_cost = 256;

// Listings are as far apart as they are long, so that their cost does not depend on the entries.
constexpr std::int64_t watched_ns_per_entry = 50_ms;
constexpr std::int64_t unwatched_ns_per_entry = 1_ms;
constexpr std::int64_t longest_unwatched_ns = 2_s;

// Not IN_MODIFY: heartbeats must not wake the whole host.
constexpr std::uint32_t removals = IN_DELETE | IN_MOVED_FROM;
constexpr std::uint32_t watched_changes =
    removals | IN_ATTRIB | IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE | IN_EXCL_UNLINK;

std::string_view port_in(std::string_view file_name) {
  return file_name.substr(0, file_name.rfind('.'));
}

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
  if (!create(directory_)) report("create");
  watch();
  if (faccessat(AT_FDCWD, directory_.c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0) report("use");
}

Board::~Board() {
  for (const auto& [port, file] : own_files_) unlink(path_of(file).c_str());
}

void Board::watch() {
  const int watch = inotify_add_watch(changes_.get(), directory_.c_str(), watched_changes);
  if (watch != watch_) stop_watching();
  watch_ = watch;
}

void Board::stop_watching() {
  if (watch_ >= 0) inotify_rm_watch(changes_.get(), std::exchange(watch_, -1));
  listed_directory_.reset();
  for (auto& [port, place] : places_) place.neighbourhood.doubt_all();
}

void Board::report(std::string_view action) {
  const int error = errno;
  if (std::exchange(reported_, true)) return;
  warn({"cannot ", action, " the board directory ", directory_,
        " (PERF_SHIM_DIR): ", error_text(error), "; this job runs without coordination"});
}

Board::OwnFile Board::create_file(const std::string& port) {
  if (!create(directory_)) report("create");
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
  // After a stop, the neighbours have taken us for dead, and seldom look.
  urgent |=
      record.written_ns - std::exchange(file.written_ns, record.written_ns) >= record_lifetime_ns;
  const AnnexedBlock bytes = encode_with_annex(record);
  if (pwrite(file.descriptor.get(), bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    return report("write to");
  }
  if (urgent) futimens(file.descriptor.get(), nullptr);
}

void Board::withdraw(const std::string& port) {
  const auto own = own_files_.extract(port);
  if (own) unlink(path_of(own.mapped()).c_str());
  // Each watch costs the neighbours time whenever they change.
  if (own_files_.empty()) stop_watching();
}

bool Board::is_own(std::string_view port, std::string_view name) const {
  const auto own = own_files_.find(port);
  return own != own_files_.end() && own->second.name == name;
}

bool Board::needs_listing(const Listing& listing, std::int64_t wall_now_ns) const {
  const std::int64_t interval_ns =
      watch_ >= 0 ? listed_entries_ * watched_ns_per_entry
                  : std::min(listed_entries_ * unwatched_ns_per_entry, longest_unwatched_ns);
  return listed_directory_ != listing.identity() ||
         std::abs(wall_now_ns - listed_ns_) >= interval_ns;
}

void Board::list(Listing& listing, std::int64_t wall_now_ns) {
  watch();
  decltype(order_files_) order_files;
  for (std::string_view name = listing.next(); !name.empty(); name = listing.next()) {
    const auto place = places_.find(port_in(name));
    if (place != places_.end() && !is_own(place->first, name)) {
      place->second.neighbourhood.note_file(name);
    } else if (name.starts_with(order_file_prefix)) {
      order_files.emplace(name, OrderFile{});
    }
  }
  if (listing.is_cut_short()) order_files.merge(order_files_);
  order_files_ = std::move(order_files);
  for (auto& [port, place] : places_) place.neighbourhood.end_listing(!listing.is_cut_short());
  // The directory may have been moved away or mounted over, and our files with it.
  std::erase_if(own_files_, [&](const auto& own) { return !listing.status(own.second.name); });
  listed_directory_ = listing.identity();
  listed_ns_ = wall_now_ns;
  listed_entries_ = listing.entries_seen();
}

std::vector<SignedOrder> Board::orders_for(std::uint64_t tenant_id, Listing& listing) {
  std::vector<SignedOrder> orders;
  for (const std::string& prefix : {order_prefix_for(tenant_id), order_prefix_for(std::nullopt)}) {
    for (auto each = order_files_.lower_bound(prefix);
         each != order_files_.end() && each->first.starts_with(prefix); ++each) {
      OrderFile& file = each->second;
      if (file.is_due) file = {listing.order(each->first), listing.error() != 0};
      if (file.order) orders.push_back(*file.order);
    }
  }
  return orders;
}

Board::View Board::read(const std::string& port, std::uint64_t tenant_id,
                        std::int64_t wall_now_ns) {
  const auto [place, is_new] = places_.try_emplace(port);
  if (is_new) listed_directory_.reset();
  acknowledge_changes();
  place->second.has_news = false;
  Listing listing(directory_);
  const auto can_tell = [&] { return listing.error() == 0 || listing.error() == ENOENT; };
  if (can_tell() && needs_listing(listing, wall_now_ns)) list(listing, wall_now_ns);

  Neighbourhood& neighbourhood = place->second.neighbourhood;
  const auto [reads, has_changed] = neighbourhood.refresh(listing, wall_now_ns);
  View view{.records = neighbourhood.live_records(),
            .orders = orders_for(tenant_id, listing),
            .cost = std::min(reads + listing.entries_seen() / entries_per_read, most_cost),
            .has_changed = has_changed};
  if (!can_tell()) view.orders.reset();
  return view;
}

// Returns whether it concerns us.
bool Board::note_change(std::string_view name, std::uint32_t kinds) {
  const bool is_removal = (kinds & removals) != 0;
  if (name.starts_with(order_file_prefix)) {
    order_files_.erase(std::string(name));
    if (!is_removal && order_files_.size() < Listing::most_entries)
      order_files_.emplace(name, OrderFile{});
    for (auto& [port, place] : places_) place.has_news = true;
    return true;
  }
  const auto place = places_.find(port_in(name));
  if (place == places_.end()) return false;
  Neighbourhood& neighbourhood = place->second.neighbourhood;
  if (is_removal) {
    neighbourhood.forget(name);
  } else if (!is_own(place->first, name)) {
    // A file is closed when its process is killed, and we then watch the record run out.
    const bool is_closed = (kinds & IN_CLOSE_WRITE) != 0;
    neighbourhood.note_change(name, is_closed ? record_lifetime_ns : 0);
  }
  return place->second.has_news = true;
}

bool Board::acknowledge_changes() {
  std::array<char, 16_KiB> events;
  bool concerns_us = false;
  // Bounded, because the neighbours may be faster than we are.
  for (int reads = 0; reads < 64; ++reads) {
    const auto size = ::read(changes_.get(), events.data(), events.size());
    for (const char* next = events.data(); size > 0 && next < events.data() + size;) {
      inotify_event event;
      std::memcpy(&event, next, sizeof event);
      next += sizeof event;
      if ((event.mask & IN_Q_OVERFLOW) != 0 || (event.mask == IN_IGNORED && event.wd == watch_)) {
        stop_watching();
        for (auto& [port, place] : places_) concerns_us = place.has_news = true;
      } else if (event.wd == watch_) {
        concerns_us |= note_change({next, strnlen(next, event.len)}, event.mask);
      }
      next += event.len;
    }
    if (size < std::ssize(events) / 2) break;
  }
  return concerns_us;
}

bool Board::take_news(const std::string& port) {
  const auto place = places_.find(port);
  return place != places_.end() && std::exchange(place->second.has_news, false);
}

}  // namespace perf_shim

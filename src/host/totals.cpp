#include "perf_shim/host/totals.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>

#include "perf_shim/base/hash.hpp"
#include "perf_shim/base/posix.hpp"
#include "perf_shim/host/board.hpp"

namespace perf_shim {
namespace {

// A file may be locked by a process that is stopped, or be another user's. Then we take the next.
constexpr int files_per_user = 16;

using Words = std::array<std::uint64_t, sizeof(Totals) / sizeof(std::uint64_t)>;

struct StoredTotals {
  static constexpr std::array own_magic{'P', 'S', 'H', 'T'};

  std::array<char, 4> magic = own_magic;
  std::uint32_t version = 1;
  Totals totals;
  std::uint64_t checksum = 0;
};
static_assert(sizeof(StoredTotals) == record_bytes);

bool add_to_file(const Descriptor& file, const Totals& more) {
  struct stat status {};
  if (!file || flock(file.get(), LOCK_EX | LOCK_NB) != 0) return false;
  // Closing would not unlock it if the job has forked meanwhile.
  const ScopeExit unlock([&] { flock(file.get(), LOCK_UN); });
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 1 ||
      status.st_uid != geteuid()) {
    return false;
  }
  StoredTotals stored{.totals = more};
  if (status.st_size == 0) {
    fchmod(file.get(), 0644);
  } else {
    Block bytes{};
    const bool is_whole = pread(file.get(), bytes.data(), bytes.size(), 0) == record_bytes;
    const std::optional<Totals> earlier = is_whole ? decode_totals(bytes) : std::nullopt;
    if (!earlier) return false;
    stored.totals += *earlier;
  }
  stored.checksum = checksum_of(stored);
  return pwrite(file.get(), &stored, sizeof stored, 0) == sizeof stored;
}

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  auto sums = std::bit_cast<Words>(*this);
  const auto more = std::bit_cast<Words>(other);
  for (std::size_t index = 0; index < sums.size(); ++index) sums[index] += more[index];
  return *this = std::bit_cast<Totals>(sums);
}

bool Totals::is_zero() const { return std::bit_cast<Words>(*this) == Words{}; }

bool add_to_board(const std::string& board_directory, std::string_view port, const Totals& more) {
  const std::string path = board_directory + '/' + std::string(totals_folder);
  const auto open_folder = [&] {
    return Descriptor(open(path.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  };
  Descriptor folder = open_folder();
  if (!folder && Board::create(board_directory) && Board::create(path)) folder = open_folder();
  const std::string stem = std::string(port) + '.' + std::to_string(geteuid()) + '.';
  for (int index = 0; folder && index < files_per_user; ++index) {
    const Descriptor file(openat(folder.get(), (stem + std::to_string(index)).c_str(),
                                 O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                                 0644));
    if (add_to_file(file, more)) return true;
  }
  return false;
}

std::optional<Totals> decode_totals(std::span<const std::byte> bytes) {
  if (bytes.size() < record_bytes) return std::nullopt;
  Block block;
  std::memcpy(block.data(), bytes.data(), block.size());
  const auto stored = std::bit_cast<StoredTotals>(block);
  const bool is_intact =
      stored.magic == StoredTotals::own_magic && stored.checksum == checksum_of(stored);
  return is_intact ? std::optional(stored.totals) : std::nullopt;
}

}  // namespace perf_shim

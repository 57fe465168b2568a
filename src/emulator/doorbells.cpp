#include "doorbells.hpp"

#include <endian.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <system_error>

namespace perf_shim::nic {
namespace {

constexpr std::size_t max_pages = 256;
constexpr std::size_t total_bytes = max_pages * Doorbells::page_bytes;

}  // namespace

Doorbells::Doorbells() : file_(checked(memfd_create("doorbells", MFD_CLOEXEC), "memfd_create")) {
  checked(ftruncate(file_.get(), total_bytes), "ftruncate");
  void* pages = mmap(nullptr, total_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  checked(pages == MAP_FAILED ? -1 : 0, "mmap");
  words_ = {static_cast<std::uint64_t*>(pages), total_bytes / sizeof(std::uint64_t)};
}

Doorbells::~Doorbells() { munmap(words_.data(), total_bytes); }

std::uint32_t Doorbells::allocate_page() {
  if (page_count_ == max_pages) throw std::system_error(ENOMEM, std::generic_category());
  return page_count_++;
}

// Of a doorbell's two big-endian words, the second names the object.
std::optional<std::uint32_t> Doorbells::take(std::uint32_t page, std::size_t offset) {
  const std::atomic_ref words(words_[(page * page_bytes + offset) / sizeof(std::uint64_t)]);
  if (words.load() == 0) return std::nullopt;
  return static_cast<std::uint32_t>(be64toh(words.exchange(0)));
}

// Two BlueFlame registers, each with two halves that are used in turn.
Doorbells::Names Doorbells::take_send_doorbell(std::uint32_t page) {
  Names qps;
  for (const std::size_t offset : {0x800U, 0x900U, 0xa00U, 0xb00U}) {
    if (const auto number_and_size = take(page, offset)) qps.push_back(*number_and_size >> 8U);
  }
  return qps;
}

std::optional<std::uint32_t> Doorbells::take_cq_doorbell(std::uint32_t page) {
  return take(page, 0x20);
}

}  // namespace perf_shim::nic

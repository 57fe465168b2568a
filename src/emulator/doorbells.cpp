#include "doorbells.hpp"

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

bool Doorbells::take(std::uint32_t page, std::size_t offset) {
  const std::atomic_ref word(words_[(page * page_bytes + offset) / sizeof(std::uint64_t)]);
  return word.load() != 0 && word.exchange(0) != 0;
}

// Two BlueFlame registers, each with two halves that are used in turn.
bool Doorbells::take_send_doorbell(std::uint32_t page) {
  bool rung = false;
  for (const std::size_t offset : {0x800U, 0x900U, 0xa00U, 0xb00U}) rung |= take(page, offset);
  return rung;
}

bool Doorbells::take_cq_doorbell(std::uint32_t page) { return take(page, 0x20); }

}  // namespace perf_shim::nic

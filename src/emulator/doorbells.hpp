#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::nic {

// One context's doorbell pages, shared with its process. A later write can replace an earlier
// one, so a doorbell only tells us on which page to look at the doorbell records.
class Doorbells : Pinned {
 public:
  static constexpr std::size_t page_bytes = 4096;

  Doorbells();
  ~Doorbells();

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::uint32_t page_count() const { return page_count_; }

  // Returns the new page's index. Throws if there are no more.
  std::uint32_t allocate_page();

  // Whether it was rung since the last call.
  bool take_send_doorbell(std::uint32_t page);
  bool take_cq_doorbell(std::uint32_t page);

 private:
  bool take(std::uint32_t page, std::size_t offset);

  Descriptor file_;
  std::span<std::uint64_t> words_;
  std::uint32_t page_count_ = 0;
};

}  // namespace perf_shim::nic

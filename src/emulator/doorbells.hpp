#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "perf_shim/base/posix.hpp"

namespace perf_shim::nic {

// One context's doorbell pages, shared with its process. A later write can replace an earlier
// one, so a doorbell means that every record behind its page must be read, not only the one it
// names.
class Doorbells : Pinned {
 public:
  static constexpr std::size_t page_bytes = 4096;

  Doorbells();
  ~Doorbells();

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::uint32_t page_count() const { return page_count_; }

  // Returns the new page's index. Throws if there are no more.
  std::uint32_t allocate_page();

  // The numbers of the QPs, or of the CQ, that last rang; nothing if none has since the last call.
  using Names = std::vector<std::uint32_t>;
  Names take_send_doorbell(std::uint32_t page);
  std::optional<std::uint32_t> take_cq_doorbell(std::uint32_t page);

 private:
  std::optional<std::uint32_t> take(std::uint32_t page, std::size_t offset);

  Descriptor file_;
  std::span<std::uint64_t> words_;
  std::uint32_t page_count_ = 0;
};

}  // namespace perf_shim::nic

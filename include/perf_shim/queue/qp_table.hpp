#pragma once

#include <cstdint>
#include <vector>

#include "perf_shim/queue/queue_pair.hpp"

namespace perf_shim {

// The QPs that send on one CQ, by number. Each completion looks here, so it does without the
// division and the nodes of a std::unordered_map.
class QpTable {
 public:
  [[nodiscard, gnu::always_inline]] QueuePair* find(std::uint32_t number) const {
    QueuePair* qp = buckets_[number & mask_];
    while (qp != nullptr && qp->number != number) [[unlikely]] qp = qp->next_in_bucket;
    return qp;
  }

  // Throws std::bad_alloc.
  void add(QueuePair& qp) {
    if (2 * size_ >= buckets_.size()) grow();
    link(qp);
    ++size_;
  }

  void remove(const QueuePair& qp) {
    QueuePair** link = &buckets_[qp.number & mask_];
    while (*link != &qp) link = &(*link)->next_in_bucket;
    *link = qp.next_in_bucket;
    --size_;
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }

 private:
  void link(QueuePair& qp) { qp.next_in_bucket = std::exchange(buckets_[qp.number & mask_], &qp); }

  void grow() {
    const auto old = std::exchange(buckets_, std::vector<QueuePair*>(2 * buckets_.size()));
    mask_ = 2 * mask_ + 1;
    for (QueuePair* qp : old) {
      while (qp != nullptr) link(*std::exchange(qp, qp->next_in_bucket));
    }
  }

  std::vector<QueuePair*> buckets_{nullptr};
  std::uint32_t mask_ = 0;
  std::size_t size_ = 0;
};

}  // namespace perf_shim

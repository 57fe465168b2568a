#pragma once

#include <endian.h>
#include <linux/types.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <map>
#include <vector>

#include "memory.hpp"

namespace perf_shim::nic {

// The word of a doorbell record that goes with a doorbell: a QP's send counter, or a CQ's arming.
inline constexpr std::uint64_t rung_word_offset = 4;

// Reads the doorbell records of the QPs or CQs behind one doorbell. They lie close together, so one
// read takes a page of them, and a long sweep can be spread over many calls.
template <class Object>
class RecordSweep {
 public:
  struct Reading {
    Object* object;
    std::uint32_t word;
  };

  void add(Object& object) {
    const auto [page, is_new] = pages_.try_emplace(page_of(object));
    page->second.push_back(&object);
    if (is_new && is_owed()) ++owed_pages_;
  }

  void remove(Object& object) {
    const auto page = pages_.find(page_of(object));
    std::erase(page->second, &object);
    if (page->second.empty()) pages_.erase(page);
    owed_pages_ = std::min(owed_pages_, pages_.size());
  }

  // Every record must be read again. The sweep goes on from where it is, so that none is starved.
  void owe_all() { owed_pages_ = pages_.size(); }
  [[nodiscard]] bool is_owed() const { return owed_pages_ > 0; }

  // In the order of the objects' handles, which unlike their addresses is the same in every run.
  std::vector<Reading> advance(const Memory& memory, std::size_t most_pages) {
    std::vector<Reading> readings;
    for (; is_owed() && most_pages > 0; --owed_pages_, --most_pages) {
      auto page = pages_.upper_bound(last_page_);
      if (page == pages_.end()) page = pages_.begin();
      last_page_ = page->first;
      read_page(memory, page->second, readings);
    }
    std::ranges::sort(readings, {}, [](const Reading& each) { return each.object->handle; });
    return readings;
  }

 private:
  static constexpr std::uint64_t page_bytes = 4096;

  static std::uint64_t page_of(const Object& object) { return object.record_address / page_bytes; }

  static void read_page(const Memory& memory, const std::vector<Object*>& objects,
                        std::vector<Reading>& readings) {
    const auto [first, last] = std::ranges::minmax(objects, {}, &Object::record_address);
    std::array<std::byte, page_bytes + sizeof(__be32)> bytes;
    const std::size_t length = last->record_address - first->record_address + sizeof(__be32);
    // The memory of a process that is exiting is gone before its device file is closed.
    if (!memory.read_bytes(first->record_address + rung_word_offset,
                           std::span(bytes).first(length)))
      return;
    for (Object* object : objects) {
      __be32 word = 0;
      std::memcpy(&word, &bytes[object->record_address - first->record_address], sizeof word);
      readings.push_back({object, be32toh(word)});
    }
  }

  std::map<std::uint64_t, std::vector<Object*>> pages_;
  std::uint64_t last_page_ = 0;
  std::size_t owed_pages_ = 0;
};

}  // namespace perf_shim::nic

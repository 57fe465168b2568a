#pragma once

#include <atomic>

#include "support/fixture.hpp"

// A WRITE that is longer than any window of a job that has just begun.
struct LongWrite {
  explicit LongWrite(const Fixture& fixture, std::size_t length = 4UL << 20U)
      : length_bytes(length), source(fixture.near, length), target(fixture.far, length) {
    source.fill(1);
    source.bytes[length_bytes - 1] = 1;
  }

  void post(const rig::Connection& connection, std::uint64_t wr_id) const {
    rig::post_write(connection.near.get(), wr_id, source.sge(0, length_bytes), target);
  }

  // Calls `step` until the last byte is there, and never gives up the CPU.
  [[nodiscard]] bool arrives_while_spinning(std::chrono::seconds patience, const auto& step) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    const std::atomic_ref last_byte(target.bytes[length_bytes - 1]);
    while (last_byte == 0 && std::chrono::steady_clock::now() < deadline) step();
    return last_byte != 0;
  }

  [[nodiscard]] bool has_arrived() const {
    return std::ranges::equal(source.part(0, length_bytes), target.part(0, length_bytes));
  }

  std::size_t length_bytes;
  rig::Buffer source;
  rig::Buffer target;
};

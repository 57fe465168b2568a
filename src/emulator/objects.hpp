// What processes have created on the NIC.
#pragma once

#include <infiniband/verbs.h>
#include <rdma/ib_user_verbs.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "doorbells.hpp"
#include "event_queue.hpp"
#include "memory.hpp"
#include "record_sweep.hpp"
#include "wqe.hpp"

namespace perf_shim::nic {

inline constexpr std::uint16_t port_lid = 1;
inline constexpr std::uint32_t max_message_bytes = 1U << 30U;
inline constexpr std::uint32_t retry_for_ever = 7;  // as rnr_retry
inline constexpr std::uint32_t cross_channel_flag = 1U << 2U;
inline constexpr std::uint32_t managed_send_flag = 1U << 3U;

struct Context;
using CompletionChannel = EventQueue<ib_uverbs_comp_event_desc>;

struct Region {
  std::uint32_t pd;
  std::uint64_t address;
  std::uint64_t io_address;  // by which WQEs name its first byte
  std::uint64_t length;
  std::uint32_t access;
};

struct Cq {
  Context* context;
  std::uint32_t handle;
  std::uint32_t number;
  std::uint64_t user_handle;
  std::uint64_t ring_address;
  std::uint64_t record_address;
  std::uint32_t slots;
  std::uint32_t slot_bytes;
  std::uint32_t doorbell_page;
  std::shared_ptr<CompletionChannel> channel;
  bool ignores_overrun = false;

  std::uint32_t queues = 0;  // that complete into it
  std::uint32_t produced = 0;
  std::uint32_t consumed = 0;  // as last read
  std::uint32_t produced_at_last_solicited = 0;
  std::uint32_t produced_at_last_event = 0;
  std::optional<std::uint32_t> arm_record;
  std::optional<std::uint32_t> fired_sequence;
  std::uint64_t last_length = 0;  // for the cost of polling it
  bool overrun = false;
  std::uint32_t events = 0;
  std::uint32_t async_events = 0;
};

// A shared receive queue.
struct SharedQueue {
  std::uint32_t pd = 0;
  std::uint64_t ring_address = 0;
  std::uint64_t record_address = 0;
  std::uint32_t slots = 0;  // none for XRC
  std::uint32_t slot_bytes = 0;
  bool is_cyclic = false;  // else each WQE names the next
  std::uint16_t head = 0;
  std::uint16_t taken = 0;

  [[nodiscard]] std::uint64_t head_address() const {
    return ring_address + std::uint64_t{head & (slots - 1)} * slot_bytes;
  }
};
// Number 0 is nobody's.
inline std::uint32_t shared_queue_number(std::uint32_t handle) { return handle + 1; }

inline std::uint16_t blocks_between(std::uint16_t from, std::uint16_t to) {
  return static_cast<std::uint16_t>(to - from);
}

// The part of a QP that a reset clears.
struct QpProgress {
  std::uint16_t last_doorbell_record = 0;
  std::uint16_t send_limit = 0;  // in blocks, as are the positions
  std::uint16_t send_position = 0;
  std::uint16_t receive_position = 0;
  std::uint16_t claimed_receives = 0;  // by messages on their way, in the timing model

  std::vector<std::uint16_t> shared_receives;  // that messages have taken
  bool has_told_of_last_receive = false;

  std::optional<Wqe> wqe;  // being executed
  std::uint64_t done_bytes = 0;
  std::vector<Segment> receive_segments;  // that the SEND in progress fills
  std::int64_t retry_ns = 0;
  std::uint32_t retries = 0;
  std::optional<std::uint16_t> ahead_position;  // beyond a request that must be sent again
  bool was_parked = false;

  [[nodiscard]] std::uint16_t next_free_receive() const {
    return static_cast<std::uint16_t>(receive_position + claimed_receives);
  }
};

struct Qp {
  Context* context;
  std::uint32_t handle;
  std::uint32_t number;
  std::uint64_t user_handle;
  std::uint32_t user_index;
  ibv_qp_type type;
  std::uint32_t pd;  // of an XRC responder: that of the SRQ which the current request names
  Cq* send_cq;
  Cq* receive_cq;
  std::uint32_t create_flags;
  std::uint32_t doorbell_page;
  std::uint64_t record_address;
  std::uint64_t receive_ring_address;
  std::uint32_t receive_slots;
  std::uint32_t receive_slot_bytes;
  std::uint64_t send_ring_address;
  std::uint32_t send_blocks;

  SharedQueue* shared_queue = nullptr;
  bool is_devx = false;
  std::shared_ptr<CompletionChannel> channel;  // for the events of such a one

  ibv_qp_attr attributes{};
  bool is_on_ethernet = false;
  std::uint16_t source_port = 0;
  std::uint32_t distance = 0;  // to its peer, as Port::distance_to() gives it
  std::uint32_t link = 0;      // of a bond
  bool signals_all = false;
  bool places_out_of_order = false;
  QpProgress progress;
  std::uint32_t async_events = 0;

  [[nodiscard]] ibv_qp_state state() const { return attributes.qp_state; }
  [[nodiscard]] std::uint16_t read_record(std::uint64_t offset) const;
};

// One open device file. Objects are keyed by their handle.
struct Context {
  // Where a key maps a range to, if it grants `access` to it.
  [[nodiscard]] std::optional<std::uint64_t> translate(std::uint32_t pd, const Segment& range,
                                                       std::uint32_t access) const {
    const auto found = regions.find(range.key);
    if (found == regions.end()) return std::nullopt;
    const Region& region = found->second;
    const std::uint64_t offset = range.address - region.io_address;
    const bool granted = region.pd == pd && (region.access & access) == access &&
                         offset <= region.length && range.length <= region.length - offset;
    return granted ? std::optional(region.address + offset) : std::nullopt;
  }

  pid_t process = 0;
  std::uint32_t pinned_qps = 0;  // to a link of the bond
  Memory memory;
  Doorbells doorbells;
  EventQueue<ib_uverbs_async_event_desc> async_events;
  std::map<int, std::shared_ptr<CompletionChannel>> channels;  // by the process's descriptor
  std::shared_ptr<CompletionChannel> new_channel;              // until we learn that number
  std::map<std::uint32_t, Region> regions;                     // by key
  std::map<std::uint32_t, std::uint32_t> region_keys;
  std::map<std::uint32_t, Cq> cqs;
  std::map<std::uint32_t, Qp> qps;
  std::map<std::uint32_t, RecordSweep<Qp>> send_records;  // by doorbell page
  RecordSweep<Cq> arm_records;                            // of the CQs with a channel
  std::set<std::uint32_t> pds;
  std::map<std::uint32_t, SharedQueue> shared_queues;
  std::map<std::uint32_t, std::uint64_t> user_memory;  // addresses, by DEVX's number
  std::uint32_t next_handle = 0;
  std::set<std::uint32_t> free_handles;
};

inline std::uint16_t Qp::read_record(std::uint64_t offset) const {
  return static_cast<std::uint16_t>(be32toh(context->memory.read<__be32>(record_address + offset)));
}

}  // namespace perf_shim::nic

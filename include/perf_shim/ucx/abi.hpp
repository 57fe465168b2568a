// The part of UCX's transport ABI that we use. Its callers have it compiled in, so it is the same
// from 1.10 on; recognition.cpp checks that. We neither link UCX nor need its headers.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace perf_shim::ucx {

enum Status : std::int8_t {
  ok = 0,
  in_progress = 1,
  no_resource = -2,
  no_memory = -4,
  busy = -15,
  canceled = -16,
  unsupported = -22
};

inline constexpr unsigned flush_cancels = 1;

struct Completion {
  void (*finish)(Completion* self);  // once the count has come to zero
  int count;
  Status status;  // the first error
};

struct Iov {
  char* buffer;
  std::size_t length;
  void* memory;
  std::size_t stride;
  unsigned count;
};

// A send that found no resources, and is to be tried again.
struct Pending {
  Status (*retry)(Pending* self);
  // Whoever holds it has 40 bytes here.
  Pending* next;
  bool is_followed_by_fence;
  std::array<char, 31> unused;
};
using Purged = void (*)(Pending* request, void* argument);

struct Table;
// Each interface begins with its table, and each endpoint with its interface.
struct Handle {
  Table* table;
};

// Operations that we only pass on have their arguments as plain words.
using Word = std::uintptr_t;
template <class... Arguments>
using Send = Status (*)(Handle* endpoint, Arguments...);
template <class... Arguments>
using PackedSend = ssize_t (*)(Handle* endpoint, Arguments...);  // the length, or a Status
using ZeroCopy = Send<const Iov*, std::size_t, std::uint64_t, Word, Completion*>;

struct Table {
  Send<Word, unsigned, Word, Word> put_short;
  PackedSend<Word, Word, Word, Word> put_bcopy;
  ZeroCopy put_zcopy;
  Send<Word, unsigned, Word, Word> get_short;
  Send<Word, Word, std::size_t, Word, Word, Word> get_bcopy;
  ZeroCopy get_zcopy;
  Send<std::uint8_t, Word, Word, unsigned> am_short;
  Send<std::uint8_t, const Iov*, std::size_t> am_short_iov;
  PackedSend<std::uint8_t, Word, Word, unsigned> am_bcopy;
  Send<std::uint8_t, Word, unsigned, const Iov*, std::size_t, unsigned, Word> am_zcopy;
  Send<Word, Word, Word, Word, Word, Word> atomic_cswap64;
  Send<unsigned, unsigned, Word, Word, Word, Word> atomic_cswap32;
  Send<unsigned, unsigned, Word, Word> atomic32_post;
  Send<unsigned, Word, Word, Word> atomic64_post;
  Send<unsigned, unsigned, Word, Word, Word, Word> atomic32_fetch;
  Send<unsigned, Word, Word, Word, Word, Word> atomic64_fetch;
  Send<Word, Word, std::size_t> tag_eager_short;
  PackedSend<Word, Word, Word, Word, unsigned> tag_eager_bcopy;
  Send<Word, Word, const Iov*, std::size_t, unsigned, Word> tag_eager_zcopy;
  PackedSend<Word, Word, unsigned, const Iov*, std::size_t, unsigned, Word>
      tag_rndv_zcopy;  // a handle
  void* tag_rndv_cancel;
  Send<Word, Word, unsigned, unsigned> tag_rndv_request;
  std::array<void*, 2> tag_receives;
  Send<Pending*, unsigned> pending_add;
  void (*pending_purge)(Handle* endpoint, Purged purged, void* argument);
  Send<unsigned, Completion*> flush;
  Send<unsigned> fence;
  void* check;
  Status (*create)(const void* parameters, Handle** made);
  std::array<void*, 3> connection_manager;
  void (*destroy)(Handle* endpoint);
  std::array<void*, 2> addressing;
  // Only a listener has this operation, so it leads from a table that we have hooked to our object.
  void* accept;
  void* reject;
  Status (*flush_all)(Table* self, unsigned flags, Completion* completion);
  Status (*fence_all)(Table* self, unsigned flags);
  std::array<void*, 2> progress_switches;
  unsigned (*progress)(Table* self);
  void* event_descriptor;
  Status (*arm)(Table* self, unsigned events);
  void (*close)(Table* self);
  std::array<void*, 4> queries;
};
static_assert(sizeof(Table) == 50 * sizeof(void*) && sizeof(Pending) == 48 && sizeof(Iov) == 40);

// What uct_ep_create is given. Both fields are always there.
struct EndpointParameters {
  std::uint64_t field_mask;
  Table* table;
};

// Of libuct.
struct Library {
  using Callback = unsigned (*)(void* argument);
  static constexpr int no_callback = -1;

  void (*add_callback)(void* worker, Callback callback, void* argument, unsigned flags, int* id);
  void (*remove_callback)(void* worker, int* id);
};

}  // namespace perf_shim::ucx

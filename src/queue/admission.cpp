#include "perf_shim/queue/admission.hpp"

namespace perf_shim {

static_assert(small_request_bytes == 1_KiB, "the Slots must round small requests to nothing");

namespace {

// As the Slots will count it, so that a precedent and the limits give the same answer.
std::uint64_t counted_bytes(std::uint64_t length) {
  return Slots::large_bytes_of(Slots::step_of(length));
}

}  // namespace

// Small requests are counted in registers, so that a long chain costs little more than one.
bool Admission::admit(const ibv_send_wr* first) {
  const std::uint32_t free_below_bytes = glance(limits->free_below_bytes);
  const bool signals_all = signals_all_ != 0;
  Slots::Tail tail = slots.tail();
  std::uint64_t bytes = 0;
  std::uint64_t reads = 0;
  const ibv_send_wr* wr = first;
  do {
    if (wr->num_sge != 1 || wr->sg_list->length >= free_below_bytes) [[unlikely]]
      return first->next == nullptr ? admit_one(*first) : admit_short_chain(first);
    ++tail.posted;
    bytes += wr->sg_list->length;
    if (wr->opcode == IBV_WR_RDMA_READ) [[unlikely]]
      reads += Meter::one_request + wr->sg_list->length;
    if ((wr->send_flags & IBV_SEND_SIGNALED) != 0 || signals_all) [[unlikely]] {
      if (slots.outstanding(tail) > slots.depth()) return false;
      slots.mark(tail);
    }
  } while ((wr = wr->next) != nullptr);
  if (slots.outstanding(tail) > slots.depth()) return false;
  meter_.totals.counters.requests += static_cast<std::uint32_t>(tail.posted) - slots.posted();
  meter_.totals.small_bytes += bytes;
  meter_.totals.small_reads += reads;
  slots.commit(tail);
  return true;
}

[[gnu::flatten]] bool Admission::admit_one(const ibv_send_wr& wr) {
  if (glance(limits->needs_a_look)) [[unlikely]]
    return admit_chain(&wr);
  const std::uint64_t length = length_if_valid(wr);
  if (slots.room() == 0 || !needs_no_limit(direction_of(wr), length)) return false;
  accept(wr, length, true);
  if (length <= light_window_bytes) note_precedent(wr);
  return true;
}

bool Admission::admit_short_chain(const ibv_send_wr* first) {
  const Direction direction = direction_of(*first);
  Slots::Tail tail = slots.tail();
  std::uint64_t bytes = 0;
  for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
    if (!is_short(*wr) || direction_of(*wr) != direction) return admit_chain(first);
    bytes += wr->sg_list->length;
    tail.posted += Slots::step_of(wr->sg_list->length);
    if (!has_precedent(direction, tail.posted)) return admit_chain(first);
    if (is_signalled(*wr)) slots.mark(tail);
  }
  meter_.count_short(direction, static_cast<std::uint32_t>(tail.posted) - slots.posted(), bytes);
  slots.commit(tail);
  return true;
}

// For the newest request.
void Admission::note_precedent(const ibv_send_wr& wr) {
  if (!is_short(wr) || glance(limits->needs_a_look)) return;
  std::atomic<Slots::Mark>& precedent = precedents_[direction_of(wr)];
  precedent.store(std::max(glance(precedent), slots.outstanding_with(slots.tail().posted)),
                  std::memory_order_relaxed);
}

bool Admission::admit_chain(const ibv_send_wr* first) {
  limits->note_traffic();
  std::uint32_t room = slots.room();
  std::uint64_t bytes = 0;
  for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
    const std::uint64_t length = length_if_valid(*wr);
    if (room-- == 0 || !needs_no_limit(direction_of(*wr), length, bytes)) return false;
    bytes += counted_bytes(length);
  }
  for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
    const std::uint64_t length = length_if_valid(*wr);
    accept(*wr, length, true);
    if (glance(limits->sample_chances) > 0) offer_sample(*wr, length);
    note_precedent(*wr);
  }
  return true;
}

void Admission::offer_sample(const ibv_send_wr& wr, std::uint64_t length) {
  // A QP's first requests wait for the NIC to load its state.
  const bool suits = length <= light_window_bytes && slots.freed() > 1;
  if (suits && is_signalled(wr)) stopwatch_.start(meter_.timed, slots);
  const int chances = suits && !is_signalled(wr) ? limits->sample_chances - 1 : 0;
  limits->sample_chances.store(chances, std::memory_order_relaxed);
  if (chances <= 0) limits->open_for_small();
}

bool Admission::needs_no_limit(Direction direction, std::uint64_t length,
                               std::uint64_t bytes_ahead) const {
  constexpr auto relaxed = std::memory_order_relaxed;
  const PassingLimits::Limit& limit = limits->directions[direction];
  if (length < small_request_bytes) return !limit.schedules_small.load(relaxed);
  const std::uint64_t bytes = slots.outstanding_large_bytes() + bytes_ahead + counted_bytes(length);
  return bytes <= limit.least_bytes.load(relaxed) ||
         (bytes <= limit.most_bytes.load(relaxed) &&
          bytes <= flows[direction].allowance.load(std::memory_order_acquire)->load(relaxed));
}

bool Admission::accept(const ibv_send_wr& wr, std::uint64_t length, bool is_passing) {
  Counters& counters = meter_.totals.counters;
  const bool is_large = length >= small_request_bytes;
  const bool may_split = is_large && rule_.admits(wr, length, counters.requests, counters);
  meter_.count_request(direction_of(wr), length, slots.in_flight());
  if (is_large && is_passing) meter_.totals.large_bytes[direction_of(wr)] += length;
  slots.take(slots.tail().posted + Slots::step_of(length), is_signalled(wr));
  return may_split;
}

void Admission::take_back(const ibv_send_wr* first) {
  Slots::Tail tail = slots.tail();
  for (const ibv_send_wr* wr = first; wr != nullptr; wr = wr->next) {
    tail.posted -= Slots::step_of(length_if_valid(*wr));
    tail.marks_end -= static_cast<std::uint32_t>(is_signalled(*wr));
  }
  slots.commit(tail);
}

}  // namespace perf_shim

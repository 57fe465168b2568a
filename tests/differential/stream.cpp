#include "stream.hpp"

#include <algorithm>
#include <string_view>

namespace {

// Each buffer has three areas. Locally: what is sent, where READs land, and one for the fault.
// Remotely: what is written and read, where SENDs land, and one for the fault.
constexpr std::size_t area_bytes = 160 * 1024UL;
constexpr std::size_t first_area = 0;
constexpr std::size_t landing_area = area_bytes;
constexpr std::size_t fault_area = 2 * area_bytes;
constexpr std::size_t buffer_bytes = 3 * area_bytes;
constexpr std::uint32_t max_length = 128 * 1024;

bool needs_receive(const ibv_send_wr& wr) {
  return wr.opcode == IBV_WR_SEND || wr.opcode == IBV_WR_SEND_WITH_IMM ||
         wr.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

std::size_t digest_of(const rig::Buffer& buffer) {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(buffer.bytes.data()), buffer.bytes.size()});
}

}  // namespace

Stream::Stream(const rig::Host& near, ibv_cq* near_cq, const rig::Host& far, ibv_cq* far_cq,
               std::uint64_t seed, Pace pace)
    : dice_(seed),
      pace_(pace),
      near_(near),
      far_(far),
      frees_slots_on_poll_(!near.is_soft_roce()),
      local_(near, buffer_bytes),
      remote_(far, buffer_bytes),
      connection_(
          near, near_cq, far, far_cq,
          {.depth = pace == Pace::thorough ? dice_.pick({1, 2, 5, 16, 40}) : dice_.pick({40, 120}),
           .sges = dice_.pick({1, 2, 6}),
           .signal_all = dice_.one_in(4),
           .reads = static_cast<std::uint8_t>(dice_.pick({1, 4, 16})),
           .has_builders = dice_.one_in(2)}) {
  local_.fill(dice_.any());
  remote_.fill(dice_.any());
  const ibv_qp_cap& caps = connection_.caps;
  transcript_ << "qp depth " << caps.max_send_wr << " sges " << caps.max_send_sge << " inline "
              << caps.max_inline_data << '\n';
  // It can only be flushed, and then looks like a failed send.
  rig::post_receive(connection_.near.get(), idle_receive_id, local_.sge(0, 8));
}

std::uint32_t Stream::random_length() {
  if (dice_.one_in(4)) return dice_.pick({0, 1, 8, 16, 64, 200});
  if (pace_ == Pace::brisk && !dice_.one_in(16)) return dice_.below(3000);
  if (pace_ == Pace::heavy || dice_.one_in(6)) return dice_.below(max_length);
  const std::uint32_t boundary =
      dice_.pick({256, 1024, 2048, 4096, 16384}) * dice_.pick({1, 1, 2, 3, 5});
  return boundary - 129 + dice_.pick({0, 1, 128, 129, 129, 130, 257});
}

std::uint64_t Stream::random_wr_id() {
  return std::array{0UL, ~0UL, 42UL, 42UL, dice_.any()}.at(dice_.below(5));
}

// Entries that do not overlap each other, some of them empty.
void Stream::scatter(Request& request, std::size_t area, std::uint32_t length) {
  std::size_t offset = area + dice_.below(16'000);
  const std::uint32_t count = 1 + dice_.below(connection_.options.sges);
  for (std::uint32_t entry = 1; entry <= count && (length > 0 || dice_.one_in(2)); ++entry) {
    std::uint32_t part = dice_.one_in(3) ? dice_.pick({0, 1, 2048, 4096}) : dice_.below(length + 1);
    part = entry == count ? length : std::min(part, length);
    request.sges.push_back(local_.sge(offset, part));
    offset += part + dice_.below(1000);
    length -= part;
  }
}

void Stream::make_request(Request& request) {
  ibv_send_wr& wr = request.wr;
  wr.wr_id = random_wr_id();
  wr.opcode = static_cast<ibv_wr_opcode>(dice_.pick(
      {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
       IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND,
       IBV_WR_SEND_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP}));
  wr.imm_data = dice_.below(1U << 31U);
  if (dice_.one_in(2)) wr.send_flags |= IBV_SEND_SIGNALED;
  if (dice_.one_in(5)) wr.send_flags |= IBV_SEND_FENCE;
  if (needs_receive(wr) && dice_.one_in(3)) wr.send_flags |= IBV_SEND_SOLICITED;

  const std::size_t remote_offset = first_area + dice_.below(area_bytes - max_length);
  if (wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    wr.wr.atomic = {remote_.address(remote_offset / 8 * 8), dice_.any(), dice_.any(),
                    remote_.region->rkey};
    request.sges.push_back(local_.sge(landing_area + dice_.below(1000) * 8UL, 8));
    return;
  }
  wr.wr.rdma = {remote_.address(remote_offset), remote_.region->rkey};
  const std::uint32_t length = random_length();
  if (wr.opcode != IBV_WR_RDMA_READ && length <= request.inline_data.size() && dice_.one_in(2)) {
    wr.send_flags |= IBV_SEND_INLINE;
    std::ranges::generate(request.inline_data, [&] { return dice_.below(256); });
    request.sges.push_back(
        {reinterpret_cast<std::uintptr_t>(request.inline_data.data()), length, 0});
    return;
  }
  // A fenced request sends what earlier READs fetched, so a lost fence shows in memory.
  const bool lands = wr.opcode == IBV_WR_RDMA_READ || (wr.send_flags & IBV_SEND_FENCE) != 0;
  scatter(request, lands ? landing_area : first_area, length);
}

// A large request that goes wrong at its start, or only in its middle.
void Stream::make_faulty_request(Request& request) {
  const std::uint32_t good_bytes = 1 + dice_.below(100'000);
  const std::uint32_t length = good_bytes + 1 + dice_.below(rig::Buffer::margin_bytes - 1);
  std::size_t local_offset = fault_area;
  std::size_t remote_offset = fault_area;
  const std::uint32_t kind = dice_.below(connection_.options.sges > 1 ? 4 : 3);
  // Soft-RoCE drops acknowledgements once it has met a local fault, and so can wait for ever for
  // those of earlier WRs. A READ's local fault is met only when its data comes.
  const bool is_local = kind % 2 == 1;
  const bool reads = dice_.one_in(2) || (is_local && !frees_slots_on_poll_);
  if (kind == 0) remote_offset = buffer_bytes - good_bytes;
  if (kind == 1) local_offset = buffer_bytes - good_bytes;

  request.wr = {.wr_id = random_wr_id(),
                .opcode = reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                .send_flags = dice_.one_in(2) ? unsigned{IBV_SEND_SIGNALED} : 0,
                .wr = {.rdma = {remote_.address(remote_offset), remote_.region->rkey}}};
  request.sges = {local_.sge(local_offset, length)};
  if (kind == 2) request.wr.wr.rdma.rkey ^= 0x55;
  if (kind == 3) {
    request.sges = {local_.sge(local_offset, good_bytes),
                    local_.sge(local_offset + good_bytes, length - good_bytes)};
    request.sges[1].lkey ^= 0x55;
  }

  const auto local = std::span(local_.bytes).subspan(local_offset, good_bytes);
  const auto remote = std::span(remote_.bytes).subspan(remote_offset, good_bytes);
  fault_range_ = reads ? local : remote;
  fault_before_.assign(fault_range_.begin(), fault_range_.end());
  fault_intended_.assign((reads ? remote : local).begin(), (reads ? remote : local).end());
  transcript_ << "fault " << kind << (reads ? " in a READ\n" : " in a WRITE\n");
}

void Stream::post_chain(std::deque<Request>& chain) {
  const std::uint32_t room = connection_.caps.max_send_wr - outstanding_;
  for (std::size_t index = 0; index < chain.size(); ++index) {
    ibv_send_wr& wr = chain[index].wr;
    wr.sg_list = chain[index].sges.data();
    wr.num_sge = static_cast<int>(chain[index].sges.size());
    wr.next = index + 1 < chain.size() ? &chain[index + 1].wr : nullptr;
    if (index >= room) continue;
    if (index + 1 == room) wr.send_flags |= IBV_SEND_SIGNALED;
    const bool signalled =
        connection_.options.signal_all || (wr.send_flags & IBV_SEND_SIGNALED) != 0;
    expected_sends_ += has_failed_ || signalled ? 1U : 0U;
    if (needs_receive(wr)) {
      rig::post_receive(connection_.far.get(), wr.wr_id,
                        remote_.sge(landing_area + dice_.below(16'000), max_length));
      ++expected_receives_;
    }
    ++outstanding_;
    ++posted_requests_;
  }

  const std::deque<Request> original = chain;
  ibv_send_wr* bad_wr = nullptr;
  const int error = submit(chain, chain.size() <= room, bad_wr);
  rig::require(chain.size() > room ? bad_wr == &chain[room].wr : error == 0, "the wrong depth");
  transcript_ << "post " << chain.size() << " error " << error << '\n';

  // The caller's list must be as it was, and is the caller's to reuse at once.
  for (std::size_t index = 0; index < chain.size(); ++index) {
    Request& request = chain[index];
    const Request& before = original[index];
    rig::require(request.wr.wr_id == before.wr.wr_id && request.wr.next == before.wr.next &&
                     request.wr.send_flags == before.wr.send_flags &&
                     std::ranges::equal(std::as_bytes(std::span(request.sges)),
                                        std::as_bytes(std::span(before.sges))),
                 "a posted request was changed");
    std::ranges::fill(request.sges, ibv_sge{});
    request.inline_data.fill(0xee);
    request.wr = {};
  }
}

int Stream::submit(std::deque<Request>& chain, bool fits, ibv_send_wr*& bad_wr) {
  ibv_qp* qp = connection_.near.get();
  // The providers' own builders are at fault in these: libmlx5's overwrite a live WQE on a full
  // queue, and Soft-RoCE's add a list's lengths up wrongly.
  const auto has_list = [](const Request& request) { return request.sges.size() > 1; };
  const bool can_build = connection_.options.has_builders && fits &&
                         (frees_slots_on_poll_ || std::ranges::none_of(chain, has_list));
  if (!can_build || dice_.one_in(4)) return ibv_post_send(qp, &chain.front().wr, &bad_wr);
  if (frees_slots_on_poll_ && dice_.one_in(8)) ibv_wr_abort(rig::build(qp, &chain.back().wr));
  transcript_ << "build\n";
  return ibv_wr_complete(rig::build(qp, &chain.front().wr));
}

void Stream::post_requests(bool is_being_polled) {
  const std::uint32_t depth = connection_.caps.max_send_wr;
  // Where slots come back by themselves, a full queue is a matter of timing.
  const bool overfills = frees_slots_on_poll_ && !is_being_polled && dice_.one_in(3);
  std::uint32_t left = overfills ? depth + 1 : 1 + dice_.below(depth);
  for (outstanding_ = 0; left > 0;) {
    std::deque<Request> chain(std::min(left, dice_.pick({1, 1, 2, 5, 40})));
    for (Request& request : chain) make_request(request);
    left -= static_cast<std::uint32_t>(chain.size());
    if (left == 0) chain.back().wr.send_flags |= IBV_SEND_SIGNALED;
    post_chain(chain);
  }
}

void Stream::post_requests_with_fault() {
  const std::uint32_t depth = connection_.caps.max_send_wr;
  outstanding_ = 0;
  // Soft-RoCE may flush earlier requests that are still in flight when a later one fails.
  std::deque<Request> before(frees_slots_on_poll_ ? dice_.below(std::min(depth, 4U)) : 0);
  for (Request& request : before) make_request(request);
  if (!before.empty()) post_chain(before);

  has_failed_ = true;
  std::deque<Request> after(1 + dice_.below(depth - outstanding_));
  make_faulty_request(after.front());
  std::for_each(after.begin() + 1, after.end(), [&](Request& request) { make_request(request); });
  // Whether requests behind a failing READ run before they are flushed is a matter of timing.
  if (after.size() > 1) after[1].wr.send_flags |= IBV_SEND_FENCE;
  post_chain(after);
  ++expected_sends_;  // the idle receive
}

void Stream::fail_both_ends() const {
  rig::move_to(connection_.near.get(), IBV_QPS_ERR);
  rig::move_to(connection_.far.get(), IBV_QPS_ERR);
}

void Stream::recover() {
  // The one allowed difference: a request that fails may have written a prefix.
  const auto [wrong, unwritten] = std::ranges::mismatch(fault_range_, fault_intended_);
  const auto written = wrong - fault_range_.begin();
  rig::require(std::equal(wrong, fault_range_.end(), fault_before_.begin() + written),
               "a failed request wrote more than a prefix");
  std::ranges::copy(fault_before_, fault_range_.begin());

  has_failed_ = false;
  if (frees_slots_on_poll_) {
    connection_.reconnect();
  } else {
    // Soft-RoCE does not always come back from a reset that follows an error.
    ibv_qp* old = connection_.near.get();
    connection_ =
        rig::Connection(near_, old->send_cq, far_, connection_.far->send_cq, connection_.options);
  }
  rig::post_receive(connection_.near.get(), idle_receive_id, local_.sge(0, 8));
}

void Stream::write_memory_digest() {
  transcript_ << "memory " << digest_of(local_) << ' ' << digest_of(remote_) << '\n';
}

#include "perf_shim/backend/mlx5/backend.hpp"

#include <map>
#include <set>

#include "perf_shim/backend/mlx5/gate.hpp"
#include "perf_shim/backend/mlx5/laps.hpp"
#include "perf_shim/backend/mlx5/metronome.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::mlx5 {
namespace {

// Both are well below the 2^23 at which a WAIT takes a past CQE for a future one.
constexpr std::uint32_t hand_overs_per_lap = 2048;
constexpr std::uint32_t beats_per_lap = 1U << 21U;
// Of a piece's time. Shorter requests share a gap, which costs the CPU as much as one of them.
constexpr double least_gap_part = 0.6;

std::uint32_t grant_pieces(const Grant& grant) {
  return static_cast<std::uint32_t>(2 * grant.room_bytes / grant.piece_bytes + 1);
}

// One direction of one link.
struct Lane {
  std::atomic<bool> lacks_metronome{false};
  Lock lock;  // from begin_pace() to end_pace()
  // One, under zero, or else one for each doorbell page. They then take turns.
  std::map<std::uint32_t, Metronome> metronomes;
  Metronome* latest = nullptr;
};

// What the QPs of one context share.
struct Commons {
  // Has the progress thread call prepare().
  void ask_for(std::atomic<bool>& wish) {
    if (!wish.load() && !wish.exchange(true)) backstop.request(backstop.review_wanted);
  }

  Examination& examination;
  Backstop& backstop;
  Owned<ibv_pd> pd;
  GatePool gates;
  std::array<Lane, most_links * directions.size()> lanes;
  std::atomic<bool> has_several_pages{false};
  Laps hand_overs{hand_overs_per_lap};
  Laps beats{beats_per_lap};
};

// How a QP was made.
struct Birth {
  std::uint32_t create_flags = 0;
  DoorbellPage page;
};

class Mlx5Sender final : public Sender {
 public:
  Mlx5Sender(ibv_qp* qp, PostSend post_send, const ProviderTraits& traits, Commons& commons,
             const Birth& birth)
      : Sender(qp, post_send, traits), raw_(qp), commons_(commons), birth_(birth) {}

  bool begin_pace(const Grant& grant) override {
    return can_wait() && borrow_fields() &&
           commons_.beats.allow(grant_pieces(grant) + Metronome::most_extra_beats) &&
           begin_beats(grant, capabilities()->needs_own_page ? birth_.page : std::nullopt);
  }

  Gap post_gap(Batch& batch, const Grant& grant, std::uint64_t bytes,
               const std::optional<ControlRoom>& room) override {
    const double least_gap_bytes = least_gap_part * static_cast<double>(grant.piece_bytes);
    Metronome& metronome = *lane_->latest;
    const auto beat = metronome.admit(static_cast<double>(bytes) / grant.pace_bytes_per_ns,
                                      least_gap_bytes / grant.pace_bytes_per_ns);
    const auto held_ns = static_cast<std::uint32_t>(std::min<double>(metronome.held_ns(), 1_s));
    const auto borrowed = borrow_fields();
    if (!beat || !borrowed || !room || std::exchange(awaited_beat_, beat) == beat)
      return {.held_ns = held_ns};
    // Only the first of a batch can follow a memory window operation.
    const std::uint8_t fence = batch.size == 0 ? small_fence : 0;
    post_accepted(batch);
    post_raw(wait_wqe(qp()->qp_num, beat->cq_number, beat->cqe_index, fence), room->wr_id);
    commons_.beats.note_wait(beat_waits_, room->position);
    set_needs_tending(true);
    return {.has_wait = true, .held_ns = held_ns};
  }

  void end_pace() override {
    lane_->latest->end();
    std::exchange(lane_, nullptr)->lock.unlock();
  }

  std::optional<Ticket> post_resume(const ControlRoom& room, std::int64_t deadline_ns) override {
    const auto borrowed = borrow_fields();
    if (!can_wait() || !capabilities()->enable || !borrowed || gate_ ||
        !commons_.hand_overs.allow(1)) {
      return std::nullopt;
    }
    commons_.ask_for(commons_.gates.is_wanted);
    gate_ = commons_.gates.take();
    if (!gate_) return std::nullopt;
    const GateTicket ticket = gate_->close();
    if (post_raw(gate_->enable_from(qp()->qp_num), room.wr_id) != 0) {
      commons_.gates.give_back(std::move(gate_));
      return std::nullopt;
    }
    gate_position_ = room.position;
    gate_deadline_ns_ = deadline_ns;
    set_needs_tending(true);
    return Ticket{ticket.cq_number, ticket.cqe_index};
  }

  bool post_park(const Ticket& ticket, const ControlRoom& room) override {
    const auto borrowed = borrow_fields();
    const ControlWqe wait = wait_wqe(qp()->qp_num, ticket[0], ticket[1], small_fence);
    if (!can_wait() || !borrowed || post_raw(wait, room.wr_id) != 0) return false;
    commons_.hand_overs.note_wait(park_waits_, room.position);
    set_needs_tending(true);
    return true;
  }

  void tend(std::uint32_t oldest_position, std::int64_t now_ns) override {
    const auto has_ended = [&](std::uint32_t position) {
      return static_cast<std::int32_t>(oldest_position - position) > 0;
    };
    if (gate_ && has_ended(gate_position_)) commons_.gates.give_back(std::move(gate_));
    if (gate_ && now_ns >= gate_deadline_ns_) gate_->open();
    const bool is_parked = commons_.hand_overs.retire(park_waits_, has_ended);
    const bool awaits_beat = commons_.beats.retire(beat_waits_, has_ended);
    set_needs_tending(gate_ || is_parked || awaits_beat);
  }

 private:
  bool begin_beats(const Grant& grant, DoorbellPage page) {
    Lane& lane = commons_.lanes[grant.lane];
    std::unique_lock guard(lane.lock);
    const auto found = lane.metronomes.find(page.value_or(0));
    if (found == lane.metronomes.end()) {
      // The pace slips whenever it moves between pages, so a prompt host does better without.
      if (grant.needs_pace || !page || !commons_.has_several_pages)
        commons_.ask_for(lane.lacks_metronome);
      return false;
    }
    Metronome& metronome = found->second;
    if (!metronome.begin(grant.now_ns)) return false;
    const Metronome* previous = std::exchange(lane.latest, &metronome);
    if (previous != nullptr && previous != &metronome) metronome.follow(*previous);
    metronome.add_unpaced(static_cast<double>(grant.unpaced_bytes) / grant.pace_bytes_per_ns);
    lane_ = &lane;
    guard.release();
    return true;
  }

  // Null until the self-test has run.
  const Capabilities* capabilities() {
    const Capabilities* able = commons_.examination.result.load(std::memory_order_acquire);
    if (able == nullptr) commons_.ask_for(commons_.examination.is_wanted);
    return able;
  }

  bool can_wait() {
    const Capabilities* able = capabilities();
    return able != nullptr && able->wait && able->create_flags == birth_.create_flags &&
           (!able->needs_own_page || birth_.page);
  }

  // Never waits: the application may be polling between its ibv_wr_start and ibv_wr_complete.
  std::unique_lock<Lock> borrow_fields() {
    BuilderFields& fields = builder_fields();
    std::unique_lock borrowed(fields.lock, std::try_to_lock);
    if (borrowed && fields.borrower != BuilderFields::any_thread &&
        fields.borrower != pthread_self()) {
      borrowed.unlock();
    }
    return borrowed;
  }

  int post_raw(const ControlWqe& wqe, std::uint64_t wr_id) {
    return raw_.post({&wqe, 1}, wr_id, 1, builder_fields().provider_calls);
  }

  RawPoster raw_;
  Commons& commons_;
  Lane* lane_ = nullptr;  // while its metronome keeps the pace of a grant
  std::optional<GateTicket> awaited_beat_;
  Laps::Waits beat_waits_;
  Laps::Waits park_waits_;
  std::unique_ptr<Gate> gate_;
  std::int64_t gate_deadline_ns_ = 0;
  std::uint32_t gate_position_ = 0;
  const Birth birth_;
};

class Mlx5Backend final : public Backend {
 public:
  Mlx5Backend(ibv_context* context, Examination& examination, Backstop& backstop)
      : context_(context), commons_{examination, backstop} {}

  [[nodiscard]] std::string_view name() const override {
    const Capabilities* result = commons_.examination.result;
    return result == nullptr || result->wait ? "mlx5" : "software";
  }

  // Taking raw WQEs costs a QP nothing. A flag might, so only a self-test can ask for it.
  ibv_qp* create_qp(QpRequest& request) override {
    const Capabilities* result = commons_.examination.result;
    latest_birth.create_flags = result != nullptr && result->wait ? result->create_flags : 0;
    return create_raw_qp(request, latest_birth.create_flags, &latest_birth.page);
  }

  std::unique_ptr<Sender> make_sender(ibv_qp* qp, PostSend post_send,
                                      const ProviderTraits& traits) override {
    const std::lock_guard guard(pages_lock_);
    if (latest_birth.page) pages_.insert(*latest_birth.page);
    commons_.has_several_pages = pages_.size() > 1;
    return std::make_unique<Mlx5Sender>(qp, post_send, traits, commons_, latest_birth);
  }

  void prepare() override try {
    const Capabilities* result = commons_.examination.result;
    if (result == nullptr || !result->wait || has_failed_) return;
    if (!commons_.pd) commons_.pd = own(real_verbs().alloc_pd(context_), "cannot allocate a PD");
    commons_.gates.fill_if_wanted(commons_.pd.get(), result->create_flags);
    for (Lane& lane : commons_.lanes) {
      if (lane.lacks_metronome.exchange(false)) add_metronomes(lane, *result);
    }
  } catch (const std::exception& error) {
    has_failed_ = true;
    warn({"the CPU will do some of the NIC's pacing: ", error.what()});
  }

 private:
  // For all pages at once, or each QP would begin its first turn without a pace.
  void add_metronomes(Lane& lane, const Capabilities& able) {
    std::set<std::uint32_t> pages{0};
    if (const std::lock_guard guard(pages_lock_); able.needs_own_page) pages = pages_;
    for (const std::uint32_t page : pages) {
      if (lane.metronomes.contains(page)) continue;
      std::map<std::uint32_t, Metronome> made;
      made.try_emplace(page, commons_.pd.get(), able.create_flags, able.times.plain_ns,
                       able.needs_own_page ? DoorbellPage(page) : std::nullopt);
      const std::lock_guard guard(lane.lock);
      lane.metronomes.merge(made);
    }
  }

  static inline constinit thread_local Birth latest_birth;

  ibv_context* context_;
  Commons commons_;
  Lock pages_lock_;
  std::set<std::uint32_t> pages_;  // the doorbell pages of the context's QPs
  bool has_failed_ = false;
};

}  // namespace

std::unique_ptr<Backend> make_backend(ibv_context* context, Examination& examination,
                                      Backstop& backstop) {
  auto backend = std::make_unique<Mlx5Backend>(context, examination, backstop);
  backend->prepare();
  return backend;
}

}  // namespace perf_shim::mlx5

#include "perf_shim/backend/mlx5/backend.hpp"

#include "perf_shim/backend/mlx5/gate_pool.hpp"
#include "perf_shim/log/warning.hpp"

namespace perf_shim::mlx5 {
namespace {

// CQE numbers wrap. If hand-overs went on past a WAIT that is held up, as behind a SEND without a
// receive, it would come to wait for a CQE of the next lap.
constexpr std::uint32_t most_hand_overs_past_a_pause = 4096;

// What the QPs of one context share.
struct Commons {
  // Has the progress thread call prepare().
  void ask_for(std::atomic<bool>& wish) {
    if (!wish.load() && !wish.exchange(true)) backstop.request(backstop.review_wanted);
  }

  std::unique_ptr<Gate> take(GatePool& pool) {
    ask_for(pool.is_wanted);
    return pool.take();
  }

  Examination& examination;
  Backstop& backstop;
  std::atomic<const Capabilities*> capabilities{nullptr};  // once WAIT may be used
  // Never gets a CQE. On a gate's CQ, a constant index would become a future one after 2^23.
  std::optional<PrivateCq> silent_cq;
  GatePool gates;
  GatePool timers;
  std::atomic<std::uint32_t> parked_qps{0};
  std::atomic<std::uint32_t> hand_overs{0};  // since none was parked
};

class Mlx5Sender final : public Sender {
 public:
  Mlx5Sender(ibv_qp* qp, PostSend post_send, const ProviderTraits& traits, Commons& commons,
             std::uint32_t create_flags)
      : Sender(qp, post_send, traits), raw_(qp), commons_(commons), create_flags_(create_flags) {}

  bool begin_pace(const Grant& grant, std::uint32_t wqes, bool is_busy) override {
    const Capabilities* able = capabilities();
    if (able == nullptr || !borrow_fields()) return false;
    if (grant.pace.is_cruising && is_busy) {
      pacer_.advance_while_busy(grant.now_ns, wqes, able->times);
    } else {
      pacer_.advance(grant.now_ns, wqes, able->times);
    }
    return true;
  }

  std::optional<Gap> post_gap(Batch& batch, const Pace& pace, std::uint64_t bytes,
                              const ControlRoom& room) override {
    const Capabilities& able = *commons_.capabilities.load(std::memory_order_relaxed);
    if (pace.is_cruising && able.enable && !timer_) {
      timer_ = commons_.take(commons_.timers);
      timer_position_ = room.position;
      set_needs_tending(needs_tending() || timer_);
    }
    const std::uint32_t room_ticks = pace.is_cruising && timer_ ? timer_->room() : 0;
    const bool has_timer = pace.is_cruising && timer_ && !timer_->is_broken();
    YieldPacer planned = pacer_;
    const Yield yield =
        planned.admit(bytes, {pace.bytes_per_ns, pace.most_waits, has_timer}, able.times);
    if (yield.wqes() > room.wqes || yield.timer_ticks > room_ticks) return std::nullopt;
    if (yield.wqes() > 0 && !post_yield(batch, yield, room)) return Gap{};
    pacer_ = planned;
    const std::uint32_t timers = yield.timer_ticks > 0 ? 1 : 0;
    const double free_ticks = has_timer ? room_ticks - yield.timer_ticks : Yield::ticks_per_timer;
    return Gap{
        .waits = yield.waits + timers,
        .enables = timers,
        .held_ns = static_cast<std::uint32_t>(std::min<double>(pacer_.held_ns(able.times), 1_s)),
        .fullness = 1 - free_ticks / Yield::ticks_per_timer};
  }

  std::optional<Ticket> post_resume(const ControlRoom& room, std::int64_t deadline_ns) override {
    const Capabilities* able = capabilities();
    const auto borrowed = borrow_fields();
    if (commons_.parked_qps == 0) commons_.hand_overs = 0;
    if (able == nullptr || !able->enable || !borrowed || gate_ ||
        commons_.hand_overs >= most_hand_overs_past_a_pause) {
      return std::nullopt;
    }
    gate_ = commons_.take(commons_.gates);
    if (!gate_) return std::nullopt;
    const GateTicket ticket = gate_->close();
    if (post_raw(std::array{gate_->enable_from(qp()->qp_num)}, room.wr_id) != 0) {
      commons_.gates.give_back(std::move(gate_));
      return std::nullopt;
    }
    ++commons_.hand_overs;
    gate_position_ = room.position;
    gate_deadline_ns_ = deadline_ns;
    set_needs_tending(true);
    return Ticket{ticket.cq_number, ticket.cqe_index};
  }

  bool post_park(const Ticket& ticket, const ControlRoom& room) override {
    const auto borrowed = borrow_fields();
    const ControlWqe wait = wait_wqe(qp()->qp_num, ticket[0], ticket[1], small_fence);
    if (capabilities() == nullptr || !borrowed || post_raw(std::array{wait}, room.wr_id) != 0) {
      return false;
    }
    if (!std::exchange(park_position_, room.position)) ++commons_.parked_qps;
    set_needs_tending(true);
    return true;
  }

  void tend(std::uint32_t oldest_position, std::int64_t now_ns) override {
    const auto has_ended = [&](std::uint32_t position) {
      return static_cast<std::int32_t>(oldest_position - position) > 0;
    };
    if (gate_ && has_ended(gate_position_)) commons_.gates.give_back(std::move(gate_));
    if (timer_ && has_ended(timer_position_)) commons_.timers.give_back(std::move(timer_));
    if (park_position_ && has_ended(*park_position_)) {
      park_position_.reset();
      --commons_.parked_qps;
    }
    if (gate_ && now_ns >= gate_deadline_ns_) gate_->open();
    if (timer_ && now_ns != end_of_time) timer_->open_if_broken(now_ns);
    set_needs_tending(gate_ || timer_ || park_position_);
  }

 private:
  // Null if this QP cannot WAIT, or not yet.
  const Capabilities* capabilities() {
    const Capabilities* able = commons_.capabilities.load(std::memory_order_acquire);
    if (able == nullptr) commons_.ask_for(commons_.examination.is_wanted);
    return able != nullptr && able->create_flags == create_flags_ ? able : nullptr;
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

  int post_raw(std::span<const ControlWqe> wqes, std::uint64_t wr_id, std::uint32_t times = 1) {
    return raw_.post(wqes, wr_id, times, builder_fields().provider_calls);
  }

  bool post_yield(Batch& batch, const Yield& yield, const ControlRoom& room) {
    const auto borrowed = borrow_fields();
    if (!borrowed) return false;
    // Only the first of a batch can follow a memory window operation.
    const std::uint8_t fence = batch.size == 0 ? small_fence : 0;
    post_accepted(batch);
    if (yield.timer_ticks > 0) {
      post_raw(timer_->timer_for(qp()->qp_num, yield.timer_ticks, fence), room.wr_id);
      timer_position_ = room.position;
    } else {
      const std::uint32_t silent_cq = commons_.silent_cq->number();
      post_raw(std::array{wait_wqe(qp()->qp_num, silent_cq, already_arrived, fence)}, room.wr_id,
               yield.waits);
    }
    return true;
  }

  RawPoster raw_;
  Commons& commons_;
  YieldPacer pacer_;
  std::unique_ptr<Gate> gate_;
  std::unique_ptr<Gate> timer_;
  std::int64_t gate_deadline_ns_ = 0;
  std::uint32_t gate_position_ = 0;
  std::uint32_t timer_position_ = 0;
  std::optional<std::uint32_t> park_position_;
  const std::uint32_t create_flags_;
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
    latest_create_flags = result != nullptr && result->wait ? result->create_flags : 0;
    return create_raw_qp(request, latest_create_flags);
  }

  std::unique_ptr<Sender> make_sender(ibv_qp* qp, PostSend post_send,
                                      const ProviderTraits& traits) override {
    return std::make_unique<Mlx5Sender>(qp, post_send, traits, commons_, latest_create_flags);
  }

  void prepare() override try {
    const Capabilities* result = commons_.examination.result;
    if (result == nullptr || !result->wait || has_failed_) return;
    if (!commons_.silent_cq) commons_.silent_cq.emplace(context_);
    commons_.capabilities = result;
    commons_.gates.fill_if_wanted(context_, result->create_flags, Gate::hand_over_ticks);
    commons_.timers.fill_if_wanted(context_, result->create_flags, Yield::ticks_per_timer);
  } catch (const std::exception& error) {
    has_failed_ = true;
    warn({"the CPU will do some of the NIC's pacing: ", error.what()});
  }

 private:
  static inline constinit thread_local std::uint32_t latest_create_flags = 0;

  ibv_context* context_;
  Commons commons_;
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

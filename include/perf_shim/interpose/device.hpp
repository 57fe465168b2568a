#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <unordered_map>

#include "perf_shim/interpose/tags.hpp"
#include "perf_shim/interpose/unmanaged_qp.hpp"
#include "perf_shim/queue/channel.hpp"
#include "perf_shim/runtime/runtime.hpp"

namespace perf_shim {

inline constexpr Obstacle direct_access{
    "the job writes its WQEs or reads its CQEs itself (mlx5dv_init_obj)",
    "use a verbs transport; for UCX, perf-shim run --profile ucx"};

inline constexpr Obstacle locks_are_off{"the provider's locks are off",
                                        "unset MLX5_SINGLE_THREADED, and use no thread domain"};

// One open context and the objects in it that we manage. The application keeps the provider's own
// QPs and CQs; ours stand beside them. Each set-up call behaves like the verb of the same name.
class Device : Pinned {
 public:
  // The provider's function pointers, before we replaced them.
  struct Provider {
    ibv_context_ops ops;
    decltype(verbs_context::create_cq_ex) create_cq_ex;
    decltype(verbs_context::create_qp_ex) create_qp_ex;
    decltype(verbs_context::alloc_parent_domain) alloc_parent_domain;
  };

  // Throws.
  Device(ibv_context* context, Runtime& runtime);
  ~Device();

  [[nodiscard]] const Provider& provider() const { return provider_; }

  // Opened before a fork. Our thread is the parent's and may have held any lock, so the set-up
  // calls then take none, and manage nothing.
  [[nodiscard]] bool is_inherited() const { return getpid() != process_; }

  // device/completions.cpp
  ibv_comp_channel* create_channel(ibv_context* context);
  int destroy_channel(ibv_comp_channel* channel);
  ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                    int vector);
  using CreateExtendedCq = std::function<ibv_cq_ex*(ibv_cq_init_attr_ex*)>;
  ibv_cq_ex* create_extended_cq(ibv_cq_init_attr_ex* attributes, const mlx5dv_cq_init_attr* vendor,
                                const CreateExtendedCq& create);
  int destroy_cq(ibv_cq* cq);

  // device/qp_creation.cpp
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes);
  using CreateQp = std::function<ibv_qp*()>;  // exactly as the application asked
  ibv_qp* create_extended_qp(ibv_qp_init_attr_ex* attributes, const mlx5dv_qp_init_attr* vendor,
                             const CreateQp& create_unmanaged);

  // device/qp_states.cpp
  int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
  int destroy_qp(ibv_qp* qp);
  // The application is about to write WQEs or read CQEs itself. Either may be null.
  void expose(ibv_qp* qp, ibv_cq* cq);

  // device/device.cpp
  ibv_pd* alloc_parent_domain(ibv_parent_domain_init_attr* attributes);
  int dealloc_pd(ibv_pd* pd);
  // Before a region changes or goes: deferred work must not meet a recycled key.
  void release_work_using(const ibv_mr* mr);
  void count_unmanaged_qp(const Obstacle& obstacle, bool was_managed = false);

 private:
  // What the QP's transitions have told us of where it leads.
  struct Connection {
    void follow(const ibv_qp_attr& attributes, int mask);

    std::uint8_t port_number = 0;
    std::uint64_t peer = 0;
    std::uint32_t max_reads = 1;
    std::uint32_t serial = 0;
  };

  // What a QP would have without us. Soft-RoCE reports less at creation than it gives.
  struct NativeCaps {
    ibv_qp_cap at_creation;
    std::uint32_t depth;
  };

  struct QpRecord {
    [[nodiscard]] CountedQp& counted() const {
      return unmanaged ? static_cast<CountedQp&>(*unmanaged) : *pair;
    }

    std::uint32_t number = 0;
    CompletionQueue* send_cq = nullptr;
    CompletionQueue* receive_cq = nullptr;
    std::int64_t send_entries = 0;  // that it can put there; never none
    std::int64_t receive_entries = 0;
    // One that we have given up has both.
    std::unique_ptr<QueuePair> pair;
    std::unique_ptr<UnmanagedQp> unmanaged;
    Connection connection;
    QpRecord* next_departure = nullptr;
    bool is_gone = false;
  };

  using CreateCq = std::function<ibv_cq*(int entries, ibv_comp_channel* channel, bool is_managed)>;
  ibv_cq* create_any_cq(const ibv_cq_init_attr_ex& attributes, const mlx5dv_cq_init_attr* vendor,
                        const CreateCq& create);
  std::optional<Obstacle> obstacle_to_filtering(const ibv_cq_init_attr_ex& attributes,
                                                const mlx5dv_cq_init_attr* vendor);
  bool is_thread_domain(ibv_pd* pd);

  std::optional<Obstacle> obstacle_to_managing(const QpRequest& request);
  ibv_qp* create(const QpRequest& request, ibv_qp_cap& caps, const CreateQp& create_unmanaged);
  ibv_qp* create_managed_qp(const QpRequest& request, ibv_qp_cap& caps);
  Owned<ibv_qp> create_with_extra_slots(const QpRequest& request, Backlog::Shape& shape);
  ibv_qp* pass_through(ibv_qp* qp, const QpRequest& request, const ibv_qp_cap& caps,
                       const Obstacle& obstacle);
  QpRecord& add_record(ibv_qp* qp, const ibv_qp_cap& caps);
  SplitRule split_rule_for(const QpRequest& request);
  NativeCaps native_caps(QpRequest request);
  Backend& backend();

  int modify_with_priority(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
  Port& port_numbered(std::uint8_t number);
  void join_port(ibv_qp* qp, QpRecord& record);
  void give_up(ibv_qp* qp, QpRecord& record, const Obstacle& obstacle);
  static void forget_work(const QpRecord& record, bool destroyed);
  static void finish_departure(QpRecord& record);

  ibv_context* const context_;
  Runtime& runtime_;
  const Provider provider_;
  const ibv_device_attr attributes_;
  const ProviderTraits traits_;
  Supervisor& supervisor_;
  const pid_t process_ = getpid();

  std::mutex backend_mutex_;
  std::unique_ptr<Backend> backend_;

  // Under the supervisor's mutex, which is never held across the application's call to the kernel.
  std::unordered_map<Channel*, std::unique_ptr<Channel>> channels_;
  std::unordered_map<CompletionQueue*, std::unique_ptr<CompletionQueue>> cqs_;
  std::unordered_map<ibv_qp*, QpRecord> qps_;
  std::map<std::array<std::uint64_t, 8>, NativeCaps> native_caps_;
  std::unordered_map<const void*, Obstacle> obstacles_;  // of unmanaged CQs and channels
  std::set<ibv_pd*> thread_domain_pds_;
  std::uint32_t initialised_qps_ = 0;
  QpRecord* departures_ = nullptr;  // being destroyed

  std::atomic<bool> has_logged_priority_{false};
  std::array<std::atomic<Port*>, 256> ports_{};  // by number
};

}  // namespace perf_shim

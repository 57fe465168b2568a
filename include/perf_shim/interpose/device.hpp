#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "perf_shim/interpose/hooks.hpp"
#include "perf_shim/interpose/route.hpp"
#include "perf_shim/queue/channel.hpp"
#include "perf_shim/runtime/runtime.hpp"

namespace perf_shim {

inline constexpr Obstacle direct_access{
    "the job writes its WQEs or reads its CQEs itself (mlx5dv_init_obj)",
    "use a verbs transport; for UCX, PERF_SHIM_UCX=yes and no RTLD_DEEPBIND"};

inline constexpr Obstacle locks_are_off{"the provider's locks are off",
                                        "unset MLX5_SINGLE_THREADED, and use no thread domain"};

class DevxCommand;

// One open context and the objects in it that we manage. The application keeps the provider's own
// QPs and CQs; ours stand beside them. Each set-up call behaves like the verb of the same name.
class Device : Pinned {
 public:
  // Manages the context that `open` gives, if it can. The device of an imported one is not known.
  static ibv_context* open(ibv_device* device, const std::function<ibv_context*()>& open);
  static int close(ibv_context* context);

  // The provider's function pointers, before we replaced them.
  [[nodiscard]] const ibv_context_ops& provider() const { return provider_; }

  // device/device.cpp
  int dealloc_pd(ibv_pd* pd);
  // Before a region changes or goes: deferred work must not meet a recycled key.
  void release_work_using(const ibv_mr* mr);

  // device/completions.cpp
  ibv_comp_channel* create_channel(ibv_context* context);
  int destroy_channel(ibv_comp_channel* channel);
  ibv_cq* create_cq(ibv_context* context, int entries, void* cq_context, ibv_comp_channel* channel,
                    int vector);
  // There is a `vendor`, if only a null one, when the call is libmlx5's.
  ibv_cq_ex* create_extended_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                                std::optional<mlx5dv_cq_init_attr*> vendor);
  int destroy_cq(ibv_cq* cq);

  // device/qp_creation.cpp
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes);
  ibv_qp* create_extended_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                             std::optional<mlx5dv_qp_init_attr*> vendor);

  // device/devx.cpp
  static mlx5dv_devx_obj* create_devx_object(ibv_context* context, const void* command,
                                             std::size_t command_bytes, void* reply,
                                             std::size_t reply_bytes);
  static int modify_devx_object(mlx5dv_devx_obj* object, const void* command,
                                std::size_t command_bytes, void* reply, std::size_t reply_bytes);
  int modify_devx_qp(ibv_qp* qp, const void* command, std::size_t command_bytes, void* reply,
                     std::size_t reply_bytes);
  static int destroy_devx_object(mlx5dv_devx_obj* object);

  // device/qp_states.cpp
  int modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
  int destroy_qp(ibv_qp* qp);
  static int query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial);
  static int query_data_in_order(ibv_qp* qp, ibv_wr_opcode opcode, std::uint32_t flags);
  static ibv_qp_ex* extended_qp(ibv_qp* qp);
  // The application is about to write WQEs or read CQEs itself. Either may be null.
  static void expose(ibv_qp* qp, ibv_cq* cq);

 private:
  // Opened before a fork. Our thread is the parent's and may have held any lock, so the set-up
  // calls then take none, and manage nothing.
  [[nodiscard]] bool is_inherited() const { return getpid() != process_; }

  // What a QP would have without us. Soft-RoCE reports less at creation than it gives.
  struct NativeCaps {
    ibv_qp_cap at_creation;
    std::uint32_t depth;
  };

  struct CqUse {
    CompletionQueue* cq = nullptr;
    std::int64_t entries = 0;  // that the QP can put there; never none
  };

  struct QpRecord {
    [[nodiscard]] CountedQp& counted() const {
      return unmanaged ? static_cast<CountedQp&>(*unmanaged) : *pair;
    }

    void forget_work(bool destroyed) const;
    void depart();  // a second call does nothing

    std::uint32_t number = 0;
    std::uint32_t serial = 0;  // its place among the QPs that entered INIT
    CqUse send;
    CqUse receive;
    // One that we have given up has both.
    std::unique_ptr<QueuePair> pair;
    std::unique_ptr<UnmanagedQp> unmanaged;
    std::shared_ptr<Route> route;  // if it was adopted
    Port* unpaced_on = nullptr;
    // What its transitions have told us of where it leads.
    std::uint8_t port_number = 0;
    PeerId peer;
    std::uint32_t max_reads = 1;
  };

  Device(ibv_context* context, verbs_context& extended, Runtime& runtime);  // throws
  ~Device();
  ibv_pd* alloc_parent_domain(ibv_parent_domain_init_attr* attributes);
  std::optional<Obstacle> obstacle_of(const void* object);
  void count_unmanaged_qp(const Obstacle& obstacle, bool was_managed = false);

  ibv_cq* create_any_cq(const ibv_cq_init_attr_ex& attributes, const mlx5dv_cq_init_attr* vendor,
                        const auto& create);
  std::optional<Obstacle> obstacle_to_filtering(const ibv_cq_init_attr_ex& attributes,
                                                const mlx5dv_cq_init_attr* vendor);

  std::optional<Obstacle> obstacle_to_managing(const QpRequest& request);
  ibv_qp* create(const QpRequest& request, ibv_qp_cap& caps, const auto& create_as_asked);
  ibv_qp* adopt(ibv_qp* qp, const ibv_qp_cap& caps, std::shared_ptr<Route> route);
  ibv_qp* create_managed_qp(const QpRequest& request, ibv_qp_cap& caps);
  Owned<ibv_qp> create_with_extra_slots(const QpRequest& request, Backlog::Shape& shape);
  ibv_qp* pass_through(ibv_qp* qp, const QpRequest& request, const ibv_qp_cap& caps,
                       const Obstacle& obstacle);
  QpRecord& add_record(ibv_qp* qp, const ibv_qp_cap& caps);
  SplitRule split_rule_for(const QpRequest& request);
  NativeCaps native_caps(QpRequest request);
  Backend& backend();

  struct Priority {
    std::optional<std::uint8_t> traffic_class;
    std::optional<std::uint8_t> service_level;
  };
  Priority priority_for_path();
  void follow(QpRecord& record, const ibv_qp_attr& attributes, int mask);
  std::optional<std::uint16_t> source_port_for(std::uint32_t remote_qp_number);
  [[nodiscard]] bool is_roce_v2(const ibv_ah_attr& address) const;
  int modify_with_path(ibv_qp* qp, ibv_qp_attr* attributes, int mask);
  Port& port_numbered(std::uint8_t number);
  void join_port(ibv_qp* qp, QpRecord& record);
  void give_up(ibv_qp* qp, QpRecord& record, const Obstacle& obstacle);

  void add_devx_qp(mlx5dv_devx_obj* object);
  int modify_by_command(auto& records, auto* key, std::span<const std::uint8_t> bytes,
                        const auto& modify);
  bool mark(DevxCommand& command, bool is_ethernet);
  void note_unpaced(QpRecord& record, bool is_connected);

  ibv_context* const context_;
  Runtime& runtime_;
  const ibv_context_ops provider_;
  const decltype(verbs_context::create_cq_ex) provider_create_cq_;
  const decltype(verbs_context::create_qp_ex) provider_create_qp_;
  const decltype(verbs_context::alloc_parent_domain) provider_alloc_domain_;
  const ibv_device_attr attributes_;
  const ProviderTraits traits_;
  Supervisor& supervisor_;
  const pid_t process_ = getpid();

  std::mutex backend_mutex_;
  std::unique_ptr<Backend> backend_;

  // Under the supervisor's mutex, which is never held across the application's call to the kernel.
  std::map<ibv_comp_channel*, Channel> channels_;  // by the provider's
  std::map<CompletionQueue*, std::unique_ptr<CompletionQueue>> cqs_;
  std::map<ibv_qp*, QpRecord> qps_;
  std::map<mlx5dv_devx_obj*, QpRecord> devx_qps_;
  std::multimap<ibv_qp*, QpRecord> departures_;  // being destroyed
  std::map<std::array<std::uint64_t, 9>, NativeCaps> native_caps_;
  std::map<const void*, Obstacle> obstacles_;  // of unmanaged PDs, CQs and channels
  std::uint32_t initialised_qps_ = 0;

  std::atomic<bool> has_logged_priority_{false};
  std::atomic<bool> has_logged_spreading_{false};
  std::array<std::atomic<Port*>, 256> ports_{};  // by number
};

}  // namespace perf_shim

// A tenant that puts and gets through UCP and rc_mlx5. UCX is loaded only now, so that other
// tenants run without it.
#include "transport.hpp"

#if __has_include(<ucp/api/ucp.h>)

#include <dlfcn.h>
#include <ucp/api/ucp.h>

#include "emulator/virtual_clock.hpp"
#include "perf_shim/base/clock.hpp"

#define UCP(name) find<decltype(ucp_##name)>("ucp_" #name)

namespace perf_shim::ab {
namespace {

void require(ucs_status_t status, const char* what) {
  if (status != UCS_OK)
    throw std::runtime_error(std::string("UCX cannot ") + what + ": status " +
                             std::to_string(status));
}

// Its far end is a second worker in the same process. Nothing is closed: the process ends with
// requests in flight.
class UcxTransport final : public Transport {
 public:
  UcxTransport(Endpoint& endpoint, const Ticket& ticket)
      : tenant_(ticket.tenant),
        library_(load(endpoint)),
        buffer_(endpoint.buffer.bytes),
        lanes_(tenant_.qps) {
    const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES,
                                .features = UCP_FEATURE_RMA};
    ucp_context_h context = nullptr;
    require(UCP(init_version)(UCP_API_MAJOR, UCP_API_MINOR, &features, nullptr, &context), "start");
    const ucp_worker_params_t plain{};
    for (ucp_worker_h* worker : {&near_, &far_})
      require(UCP(worker_create)(context, &plain, worker), "make a worker");
    const ucp_mem_map_params_t range{
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = buffer_.data(),
        .length = buffer_.size()};
    ucp_mem_h memory = nullptr;
    void* key = nullptr;
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    require(UCP(mem_map)(context, &range, &memory), "register memory");
    require(UCP(rkey_pack)(context, memory, &key, &size), "pack a key");
    require(UCP(worker_get_address)(far_, &address, &size), "tell its address");
    for (Lane& lane : lanes_) {
      lane.transport = this;
      const ucp_ep_params_t peer{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                 .address = address};
      require(UCP(ep_create)(near_, &peer, &lane.endpoint), "connect");
      require(UCP(ep_rkey_unpack)(lane.endpoint, key, &lane.key), "unpack a key");
    }
    await_connections(ticket.device.empty());
  }

  // A put is timed until its buffer is free. For a short one that is at once, so it is flushed.
  void post(std::uint32_t qp, bool /*signalled*/) override {
    Lane& lane = lanes_[qp];
    const auto remote = reinterpret_cast<std::uintptr_t>(buffer_.data());
    const ucp_request_param_t reported{
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb = {.send = on_completion},
        .user_data = &lane};
    void* request = tenant_.opcode == Opcode::read
                        ? get_(lane.endpoint, buffer_.data(), tenant_.message_bytes, remote,
                               lane.key, &reported)
                        : put_(lane.endpoint, buffer_.data(), tenant_.message_bytes, remote,
                               lane.key, &reported);
    if (request == nullptr) request = flush_(lane.endpoint, &reported);
    if (UCS_PTR_IS_ERR(request)) require(UCS_PTR_STATUS(request), "post");
    if (request == nullptr) completed_.push_back(qp);
  }

  bool poll(std::vector<std::uint32_t>& completed) override {
    const bool has_moved = progress_(near_) > 0;
    require(failure_, "complete a request");
    completed.insert(completed.end(), completed_.begin(), completed_.end());
    completed_.clear();
    return has_moved;
  }

  bool poll_idly(ibv_cq* /*cq*/) override { return progress_(near_) > 0 || !completed_.empty(); }

 private:
  struct Lane {
    UcxTransport* transport;
    ucp_ep_h endpoint;
    ucp_rkey_h key;
  };

  static void* load(const Endpoint& endpoint) {
    const std::string port = ibv_get_device_name(endpoint.host.context->device) + std::string(":1");
    setenv("UCX_NET_DEVICES", port.c_str(), 1);
    setenv("UCX_TLS", "rc_x", 1);
    setenv("UCX_LOG_FILE", "stderr", 1);
    // Its timers go by the processor's clock, on which a modelled process stands still for long.
    setenv("UCX_UD_TIMER_TICK", "10s", 1);
    void* library = dlopen("libucp.so.0", RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(std::string("it needs UCX: ") + dlerror());
    return library;
  }

  template <class Function>
  Function* find(const char* name) const {
    void* found = dlsym(library_, name);
    if (found == nullptr)
      throw std::runtime_error(std::string("this UCX is too old to have ") + name);
    return reinterpret_cast<Function*>(found);
  }

  static void on_completion(void* request, ucs_status_t status, void* its_lane) {
    const Lane* lane = static_cast<Lane*>(its_lane);
    UcxTransport& self = *lane->transport;
    if (status != UCS_OK) self.failure_ = status;
    self.completed_.push_back(static_cast<std::uint32_t>(lane - self.lanes_.data()));
    self.free_(request);
  }

  void await_connections(bool is_modelled) {
    const ucp_request_param_t plain{};
    void* request = UCP(worker_flush_nbx)(near_, &plain);
    if (UCS_PTR_IS_ERR(request)) require(UCS_PTR_STATUS(request), "connect");
    const auto status_of = UCP(request_check_status);
    const std::int64_t deadline_ns = monotonic_ns() + (is_modelled ? 100_ms : 30_s);
    while (request != nullptr && status_of(request) == UCS_INPROGRESS &&
           monotonic_ns() < deadline_ns) {
      if (progress_(near_) + progress_(far_) == 0 && is_modelled)
        perf_shim_nic_spin(monotonic_ns() + 10_us);
    }
    if (request != nullptr) require(status_of(request), "connect");
  }

  const Tenant tenant_;
  void* const library_;
  const decltype(&ucp_put_nbx) put_ = UCP(put_nbx);
  const decltype(&ucp_get_nbx) get_ = UCP(get_nbx);
  const decltype(&ucp_ep_flush_nbx) flush_ = UCP(ep_flush_nbx);
  const decltype(&ucp_worker_progress) progress_ = UCP(worker_progress);
  const decltype(&ucp_request_free) free_ = UCP(request_free);
  const std::span<std::uint8_t> buffer_;
  ucp_worker_h near_ = nullptr;
  ucp_worker_h far_ = nullptr;
  std::vector<Lane> lanes_;
  std::vector<std::uint32_t> completed_;
  ucs_status_t failure_ = UCS_OK;
};

}  // namespace

std::unique_ptr<Transport> make_ucx_transport(Endpoint& endpoint, const Ticket& ticket) {
  if (!ticket.peer.empty())
    throw std::runtime_error("a UCX tenant cannot use --peer; compare your own commands instead");
  return std::make_unique<UcxTransport>(endpoint, ticket);
}

}  // namespace perf_shim::ab

#else

std::unique_ptr<perf_shim::ab::Transport> perf_shim::ab::make_ucx_transport(
    Endpoint& /*endpoint*/, const Ticket& /*ticket*/) {
  throw std::runtime_error("this perf-shim was built without UCX's headers");
}

#endif

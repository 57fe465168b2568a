// Two UCP workers in one thread, and memory that the first can reach through the second.
#pragma once

#include <poll.h>
#include <ucp/api/ucp.h>

#include <array>
#include <chrono>
#include <functional>
#include <list>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace ucx_test {

using Bytes = std::vector<std::uint8_t>;

inline void expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("it is not so that " + what);
}
inline void require(ucs_status_t status) {
  expect(status == UCS_OK, ucs_status_string(status) + std::string(" is success"));
}

// One request, with what is to be checked at the moment of its success.
struct Operation {
  std::function<void()> check;
  Bytes bytes;
  int completions = 0;
  ucs_status_t status = UCS_INPROGRESS;
  std::string complaint;

  void complete(ucs_status_t result) {
    ++completions;
    status = result;
    try {
      if (status == UCS_OK && check) check();
    } catch (const std::exception& error) {
      complaint = error.what();
    }
  }
};

class Pair {
 public:
  struct Connection {
    ucp_ep_h endpoint = nullptr;
    ucp_rkey_h key = nullptr;
    int failures = 0;
  };

  Pair(std::size_t remote_bytes, bool sleeps) : remote(remote_bytes), sleeps_(sleeps) {
    const ucp_params_t wanted{.field_mask = UCP_PARAM_FIELD_FEATURES,
                              .features = std::uint64_t{UCP_FEATURE_RMA | UCP_FEATURE_TAG |
                                                        UCP_FEATURE_AM | UCP_FEATURE_AMO64} |
                                          (sleeps ? UCP_FEATURE_WAKEUP : 0)};
    require(ucp_init(&wanted, nullptr, &context_));
    const ucp_worker_params_t plain{};
    for (ucp_worker_h* worker : {&near, &far}) require(ucp_worker_create(context_, &plain, worker));
    const ucp_mem_map_params_t range{
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = remote.data(),
        .length = remote.size()};
    require(ucp_mem_map(context_, &range, &memory_));
  }
  Pair(const Pair&) = delete;
  Pair& operator=(const Pair&) = delete;
  ~Pair() {
    ucp_worker_destroy(near);
    if (far != nullptr) ucp_worker_destroy(far);
    ucp_mem_unmap(context_, memory_);
    ucp_cleanup(context_);
  }

  // Without `may_fail`, it can neither be closed by force nor lose its peer. With it, it has no
  // atomics.
  Connection& connect(bool may_fail) {
    Connection& connection = connections_.emplace_back();
    ucp_address_t* address = nullptr;
    void* key = nullptr;
    std::size_t size = 0;
    require(ucp_worker_get_address(far, &address, &size));
    const ucp_ep_params_t peer{
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = may_fail ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE,
        .err_handler = {
            [](void* self, ucp_ep_h, ucs_status_t) { ++static_cast<Connection*>(self)->failures; },
            &connection}};
    require(ucp_ep_create(near, &peer, &connection.endpoint));
    ucp_worker_release_address(far, address);
    require(ucp_rkey_pack(context_, memory_, &key, &size));
    require(ucp_ep_rkey_unpack(connection.endpoint, key, &connection.key));
    ucp_rkey_buffer_release(key);
    start([&](Operation&, auto* how) { return ucp_ep_flush_nbx(connection.endpoint, how); });
    expect(finish() == 0, "it connects");
    return connection;
  }

  // Returns how many of the open operations have failed.
  std::size_t close(Connection& connection, bool is_forced) {
    start([&](Operation&, ucp_request_param_t* how) {
      how->op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
      how->flags = is_forced ? UCP_EP_CLOSE_FLAG_FORCE : 0;
      return ucp_ep_close_nbx(connection.endpoint, how);
    });
    const std::size_t failed = finish();
    ucp_rkey_destroy(connection.key);
    return failed;
  }

  // `post` gets the operation, and parameters that report to it.
  Operation& start(const auto& post) {
    Operation& operation = operations_.emplace_back();
    ucp_request_param_t how{
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb = {.send = report},
        .user_data = &operation};
    void* request = post(operation, &how);
    if (!UCS_PTR_IS_PTR(request)) operation.complete(UCS_PTR_STATUS(request));
    return operation;
  }
  static void report(void* request, ucs_status_t status, void* operation) {
    static_cast<Operation*>(operation)->complete(status);
    ucp_request_free(request);
  }

  unsigned progress() const {
    return ucp_worker_progress(near) + (far != nullptr ? ucp_worker_progress(far) : 0);
  }

  void await(const std::function<bool()>& is_done) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    while (!is_done()) {
      expect(std::chrono::steady_clock::now() < deadline, "all ends in time");
      if (progress() == 0 && !is_done()) rest();
    }
  }

  // Waits for all operations, each of which must complete once. Returns how many have failed.
  std::size_t finish() {
    for (const Operation& operation : operations_) await([&] { return operation.completions > 0; });
    while (progress() > 0) {
    }
    std::size_t failed = 0;
    for (const Operation& operation : std::exchange(operations_, {})) {
      expect(operation.completions == 1, "a request completes once");
      if (!operation.complaint.empty()) throw std::runtime_error(operation.complaint);
      failed += static_cast<std::size_t>(operation.status != UCS_OK);
    }
    return failed;
  }

  [[nodiscard]] std::uint64_t address_of(std::size_t offset) const {
    return reinterpret_cast<std::uintptr_t>(&remote[offset]);
  }

  Bytes remote;
  ucp_worker_h near = nullptr;
  ucp_worker_h far = nullptr;

 private:
  // A sleeper whose work is held back would never wake.
  void rest() const {
    if (!sleeps_ || far == nullptr) return static_cast<void>(sched_yield());
    if (ucp_worker_arm(near) != UCS_OK || ucp_worker_arm(far) != UCS_OK)
      return static_cast<void>(sched_yield());
    std::array events{pollfd{.events = POLLIN}, pollfd{.events = POLLIN}};
    require(ucp_worker_get_efd(near, &events[0].fd));
    require(ucp_worker_get_efd(far, &events[1].fd));
    expect(poll(events.data(), events.size(), 20'000) != 0, "a sleeper is woken");
  }

  const bool sleeps_;
  ucp_context_h context_ = nullptr;
  ucp_mem_h memory_ = nullptr;
  std::list<Connection> connections_;
  std::list<Operation> operations_;
};

}  // namespace ucx_test

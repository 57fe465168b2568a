#include <pthread.h>

#include <array>
#include <optional>

#include "support/child.hpp"
#include "support/fixture.hpp"

namespace {

// Unsignalled and never polled, so that a shim must move it by itself.
void write_on_new_qp(const Fixture& fixture) {
  static std::uint64_t seed = 1;
  rig::Buffer fresh(fixture.near, Fixture::large_bytes);
  fresh.fill(++seed);
  const auto cq = fixture.near.make_cq(4);
  const auto connection = fixture.connect({}, cq.get());
  ibv_sge sge = fresh.sge(0, Fixture::large_bytes);
  expect(Fixture::post(connection, fixture.request(IBV_WR_RDMA_WRITE, 1, sge, 0)) == 0,
         "cannot post");
  const auto has_arrived = [&] {
    return std::ranges::equal(fresh.part(0, sge.length), fixture.target.part(0, sge.length));
  };
  while (!has_arrived()) Fixture::pause(1);
}

const Fixture* forking_job = nullptr;
int handler_calls = 0;

void use_open_device() {
  write_on_new_qp(*forking_job);
  ++handler_calls;
}

void use_own_device() {
  write_on_new_qp(Fixture());
  ++handler_calls;
}

// Handlers that are registered first run inside any that a library registers later.
void fork_with_handlers(void (*prepare)(), void (*parent)(), void (*child)()) {
  expect(pthread_atfork(prepare, parent, child) == 0, "cannot register the handlers");
  const Fixture fixture;
  forking_job = &fixture;
  write_on_new_qp(fixture);
  write_on_new_qp(fixture);
  const pid_t forked = fork();
  if (forked == 0) _exit(handler_calls == (parent == nullptr ? 1 : 0) ? 0 : 1);
  const std::string end = await_child(forked, std::chrono::seconds(10));
  expect(end == "exit 0", "its own child: " + end);
  expect(handler_calls == (child == nullptr ? 1 : 0), "the handler did not run");
  write_on_new_qp(fixture);
}

// libibverbs now keeps registered pages from children, with whatever else the heap has on them.
void fork_with_registered_heap(std::size_t size_bytes, bool has_qp) {
  expect(ibv_fork_init() == 0, "ibv_fork_init failed");
  const rig::Host host(rig::Side::near);
  std::array<std::vector<char>, 2> buffers;
  const auto register_buffer = [&](std::vector<char>& buffer) {
    buffer.resize(size_bytes);
    return rig::own(ibv_reg_mr(host.pd.get(), buffer.data(), size_bytes, IBV_ACCESS_LOCAL_WRITE));
  };
  const auto earlier_region = register_buffer(buffers[0]);
  const auto cq = host.make_cq(4);
  std::optional<rig::Connection> connection;
  if (has_qp) connection.emplace(host, cq.get(), host, cq.get());
  const auto later_region = register_buffer(buffers[1]);
  const pid_t forked = fork();
  if (forked == 0) _exit(0);
  const std::string end = await_child(forked, std::chrono::seconds(10));
  expect(end == "exit 0", "its own child: " + end);
}

}  // namespace

TEST_CASE("a handler can use verbs before a fork", "[atfork-prepare]") {
  CHECK(run_in_child([] { fork_with_handlers(use_open_device, nullptr, nullptr); }) == "exit 0");
}

TEST_CASE("a handler can use verbs after a fork, in the parent", "[atfork-parent]") {
  CHECK(run_in_child([] { fork_with_handlers(nullptr, use_open_device, nullptr); }) == "exit 0");
}

TEST_CASE("a handler can open a device after a fork, in the child", "[atfork-child]") {
  CHECK(run_in_child([] { fork_with_handlers(nullptr, nullptr, use_own_device); }) == "exit 0");
}

TEST_CASE("a child and its own child can each open a device", "[forked-job]") {
  const Fixture fixture;
  write_on_new_qp(fixture);
  CHECK(run_in_child([] {
          const Fixture own;
          write_on_new_qp(own);
          expect(run_in_child(use_own_device, std::chrono::seconds(10)) == "exit 0",
                 "its own child failed");
        }) == "exit 0");
  write_on_new_qp(fixture);
}

TEST_CASE("a child lives without the registered pages of the heap", "[fork-init]") {
  const bool has_qp = GENERATE(false, true);
  for (std::size_t size_bytes = 16; size_bytes < 128 * 1024UL; size_bytes += size_bytes / 2) {
    CAPTURE(has_qp, size_bytes);
    CHECK(run_in_child([&] { fork_with_registered_heap(size_bytes, has_qp); }) == "exit 0");
  }
}

// Which orders count.
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host.hpp"

namespace {

constexpr uid_t own_user = 1001;

}  // namespace

TEST_CASE_METHOD(Host, "an order counts only as a plain file that nobody but its owner can write") {
  const std::string prefix = order_prefix_for(own_tenant);
  const Block order = encode(Order{.tenant_id = own_tenant, .weight = 2.5, .tenant = "a"});
  put(prefix + "good", order);
  put(prefix + "open", order);
  fs::permissions(directory / (prefix + "open"), fs::perms::all);
  put(prefix + "record", encode(record));
  fs::create_symlink(prefix + "good", directory / (prefix + "link"));
  REQUIRE(mkfifo((directory / (prefix + "fifo")).c_str(), 0644) == 0);
  const std::vector<SignedOrder> orders = read().orders.value();
  REQUIRE(orders.size() == 1);
  CHECK(orders[0].author == geteuid());
  CHECK(encode(orders[0].order) == order);
  CHECK_FALSE(orders[0].order.mode);
}

TEST_CASE_METHOD(Host, "a process without descriptors does not take the orders for withdrawn") {
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{0, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const Board::View view = read();
  setrlimit(RLIMIT_NOFILE, &usual);
  CHECK_FALSE(view.orders);
}

TEST_CASE("a process obeys root and its own user, and locks bind all but root") {
  Settings settings;
  const auto ruled = [&](const std::vector<SignedOrder>& orders) {
    const Rulings rulings = obey(orders, settings, own_tenant, own_user);
    return std::pair(rulings.weight.value, rulings.mode.value);
  };
  const SignedOrder owners{{own_tenant, 2, Mode::always, 5}, own_user};
  const SignedOrder roots{{own_tenant, 3, std::nullopt, 1}, root_uid};
  const Order host_off{.mode = Mode::off};
  const std::pair unchanged(1.0, Mode::automatic);

  CHECK(ruled({{owners.order, own_user + 1}}) == unchanged);
  CHECK(ruled({{{own_tenant + 1, 2}, root_uid}, {host_off, own_user}}) == unchanged);
  CHECK(ruled({owners}) == std::pair(2.0, Mode::always));
  CHECK(ruled({{{own_tenant, 4, std::nullopt, 6}, own_user}, owners}).first == 4);
  CHECK(ruled({roots, owners}) == std::pair(3.0, Mode::always));
  CHECK(ruled({{host_off, root_uid}, {owners.order, root_uid}}) == std::pair(2.0, Mode::off));
  settings.weight_is_locked = true;
  CHECK(ruled({owners}) == std::pair(1.0, Mode::always));
  settings.mode_is_locked = true;
  CHECK(ruled({owners}) == unchanged);
  CHECK(ruled({roots, {host_off, root_uid}}) == std::pair(3.0, Mode::off));
}

TEST_CASE("a cap can be set and lifted, but root's and a locked one only by root") {
  Settings settings{.rate_cap_bytes_per_ns = 5};
  const auto cap = [](double bytes_per_ns, uid_t author) {
    const Order order{.tenant_id = own_tenant, .rate_cap_bytes_per_ns = bytes_per_ns};
    return SignedOrder{decode_order(encode(order)).value(), author};
  };
  const auto ruled = [&](const std::vector<SignedOrder>& orders) {
    return obey(orders, settings, own_tenant, own_user);
  };
  CHECK(ruled({}).rate_cap_bytes_per_ns.value == 5);
  CHECK(ruled({cap(0, own_user)}).rate_cap_bytes_per_ns.value == 0);
  CHECK(ruled({cap(1, root_uid), cap(0, own_user)}).rate_cap_bytes_per_ns.value == 1);
  CHECK(ruled({cap(1e-9, root_uid)}).rate_cap_bytes_per_ns.value == min_rate_cap_bytes_per_ns);
  const SignedOrder escape{{.tenant_id = own_tenant, .mode = Mode::off}, own_user};
  CHECK(ruled({cap(1, root_uid), escape}).mode.value == Mode::automatic);
  settings.rate_cap_is_locked = true;
  CHECK(ruled({cap(0, own_user)}).rate_cap_bytes_per_ns.value == 5);
}

// A UCX whose table has another layout. The job fails if the shim has touched that.
#include <array>

extern "C" {

void uct_rc_mlx5_ep_put_zcopy() {}

using Table = std::array<void (*)(), 50>;

signed char uct_iface_open(void* /*md*/, void* /*worker*/, void* /*params*/, void* /*config*/,
                           Table** iface) {
  static Table table{uct_rc_mlx5_ep_put_zcopy};
  *iface = &table;
  return 0;
}

int run_job(int /*argc*/, char** /*argv*/) {
  Table* table = nullptr;
  const bool is_open = uct_iface_open(nullptr, nullptr, nullptr, nullptr, &table) == 0;
  return is_open && *table == Table{uct_rc_mlx5_ep_put_zcopy} ? 0 : 1;
}
}

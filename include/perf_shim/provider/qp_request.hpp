#pragma once

#include <optional>

#include "perf_shim/provider/library.hpp"

namespace perf_shim {

// A QP to be created, whichever of the three calls the application used.
struct QpRequest {
  // Fills in the capacities that it got.
  ibv_qp* create() {
    ibv_context* context = attributes.pd->context;
    if (vendor) return real_mlx5dv().create_qp(context, &attributes, &*vendor);
    if (attributes.comp_mask != IBV_QP_INIT_ATTR_PD) return create_extended(context, &attributes);
    // The extended attributes begin with the plain ones.
    return real_verbs().create_qp(attributes.pd, reinterpret_cast<ibv_qp_init_attr*>(&attributes));
  }

  [[nodiscard]] bool has_builders() const {
    return (attributes.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
  }

  // Fields that a mask does not name are zero.
  ibv_qp_init_attr_ex attributes{};
  std::optional<mlx5dv_qp_init_attr> vendor;
  decltype(verbs_context::create_qp_ex) create_extended = nullptr;
};

}  // namespace perf_shim

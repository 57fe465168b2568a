// Much of verbs is header inlines that call through a pointer in a context, a QP or a CQ, so
// exporting their names would do nothing. These replace the pointers of objects that are
// registered.
#pragma once

#include <infiniband/verbs.h>

#include "perf_shim/verbs/passed_qp.hpp"

namespace perf_shim {

void hook_inline_verbs(ibv_context* context);

// ibv_wr_*, for a managed QP that has a Builder.
void hook_builders(ibv_qp_ex* qp, std::uint64_t operations);

// The same for a QP that we pass through: they only count.
void hook_setters(ibv_qp_ex* qp, PassedQp& passed);

// ibv_start_poll and its kin, for a managed CQ.
void hook_cursor(ibv_cq_ex* cq);

// A null pointer tells the inline that the provider lacks the verb.
template <class Function>
void replace_if_present(Function*& pointer, std::type_identity_t<Function*> hook) {
  if (pointer != nullptr) pointer = hook;
}

}  // namespace perf_shim

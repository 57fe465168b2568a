// Much of verbs is header inlines that call through a pointer in a context, a QP or a CQ, so
// exporting their names would do nothing. These replace the pointers of objects that are tagged.
#pragma once

#include <infiniband/verbs.h>

#include "perf_shim/interpose/unmanaged_qp.hpp"

namespace perf_shim {

void hook_inline_verbs(ibv_context* context);
int post_send_hook(ibv_qp* qp, ibv_send_wr* wr, ibv_send_wr** bad_wr);
int bind_mw_hook(ibv_qp* qp, ibv_mw* window, ibv_mw_bind* bind);
int poll_cq_hook(ibv_cq* cq, int capacity, ibv_wc* completions);

// ibv_wr_*, for a managed QP that has a Builder.
void hook_builders(ibv_qp_ex* qp, std::uint64_t operations);

// The same for an unmanaged QP: they only count.
void hook_setters(ibv_qp_ex* qp, UnmanagedQp& unmanaged);

// ibv_start_poll and its kin, for a managed CQ.
void hook_cursor(ibv_cq_ex* cq);

// A null pointer tells the inline that the provider lacks the verb.
template <class Function>
void replace_if_present(Function*& pointer, std::type_identity_t<Function*> hook) {
  if (pointer != nullptr) pointer = hook;
}

}  // namespace perf_shim

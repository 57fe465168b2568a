#pragma once

#include <infiniband/verbs.h>

namespace perf_shim {

// ibv_post_send, ibv_poll_cq and their kin are header inlines that call through the context, so
// exporting their names would do nothing. This replaces the pointers of a registered context.
void hook_inline_verbs(ibv_context* context);

}  // namespace perf_shim

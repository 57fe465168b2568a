#pragma once

#include <memory>

#include "perf_shim/base/posix.hpp"
#include "perf_shim/provider/library.hpp"

namespace perf_shim {

struct VerbsDeleter {
  void operator()(ibv_context* context) const { real_verbs().close_device(context); }
  void operator()(ibv_pd* pd) const { real_verbs().dealloc_pd(pd); }
  void operator()(ibv_cq* cq) const { real_verbs().destroy_cq(cq); }
  void operator()(ibv_qp* qp) const { real_verbs().destroy_qp(qp); }
};

// A verbs object that the application does not know of.
template <class T>
using Owned = std::unique_ptr<T, VerbsDeleter>;

// Takes ownership, or throws with errno.
template <class T>
Owned<T> own(T* object, const char* what) {
  checked(object != nullptr ? 0 : -1, what);
  return Owned<T>(object);
}

}  // namespace perf_shim

// Notices jobs that reach a device without passing through our hooks.
#pragma once

namespace perf_shim::loader {

// For every ioctl of the process: was a device opened by anyone but us?
void observe_ioctl(unsigned long request, const void* argument);

// At exit. A libibverbs that RTLD_DEEPBIND loaded does not even call our ioctl.
void look_for_bypass();

}  // namespace perf_shim::loader

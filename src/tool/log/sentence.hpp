// Events in words. The text is not yet escaped.
#pragma once

#include <string>
#include <vector>

#include "event.hpp"

namespace perf_shim::cli {

std::vector<std::string> event_names();

// What happened and why, without the time and the process.
std::string sentence_for(const LogEvent& event);

// The bulk tenants that a `delay` event names.
std::string senders_in(const LogEvent& event);

// Rounded, as in "1.50 MiB".
std::string rounded_bytes(double bytes);

}  // namespace perf_shim::cli

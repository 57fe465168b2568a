#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace perf_shim {

// Writes "perf-shim: MESSAGE" to stderr, once per message. Drops it rather than block or throw.
void warn(std::initializer_list<std::string_view> message_parts);

// Escapes control characters, so that text from a user cannot act on a terminal.
std::string printable(std::string_view text);

}  // namespace perf_shim

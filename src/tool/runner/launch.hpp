// Starting a user's command with one of our libraries preloaded.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace perf_shim::cli {

// As env and timeout do, to keep our own failures apart from the command's.
inline constexpr int own_failure_status = 125;

// The shim must come before the emulated NIC, whose ioctl() it calls.
enum class Library : std::uint8_t { shim, emulated_nic, tenant };

// Installed or in the build tree. Throws.
std::string find_library(Library library);

// Adds it to LD_PRELOAD. Throws.
void preload(Library library);

// Ends with status 126 or 127, as a shell does, if it cannot.
[[noreturn]] void execute(std::vector<std::string> command);

}  // namespace perf_shim::cli

#pragma once

#include <cstdint>
#include <ostream>

#include "rig/rig.hpp"

// Runs the random requests that `seed` stands for, and writes all that an application could know
// of their outcome, apart from timing. Throws if it sees what no provider may do.
void run_trial(const rig::Host& near, const rig::Host& far, std::uint64_t seed,
               std::ostream& transcript);

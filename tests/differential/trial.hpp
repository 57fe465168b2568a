#pragma once

#include <cstdint>
#include <ostream>

#include "stream.hpp"

// Runs the random requests that `seed` stands for, and writes all that an application could know
// of their outcome, apart from timing. Returns how many there were. Throws if it sees what no
// provider may do.
std::uint64_t run_trial(const rig::Host& near, const rig::Host& far, std::uint64_t seed, Pace pace,
                        std::ostream& transcript);

#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

namespace perf_shim::nic {

// We do not know how each real device treats WAIT and ENABLE, so the model can play them all.
enum class Variant : std::uint8_t {
  works,
  needs_cross_channel,    // on the QP that posts them
  needs_shared_doorbell,  // between the QP and the CQ that it waits on
  refuses,
  ignores,
  no_enable,
  replays_enable,  // runs those behind a request once for each retransmission
};

inline constexpr std::array<std::pair<std::string_view, Variant>, 7> variant_names{{
    {"works", Variant::works},
    {"needs-cross-channel", Variant::needs_cross_channel},
    {"needs-shared-doorbell", Variant::needs_shared_doorbell},
    {"refuses", Variant::refuses},
    {"ignores", Variant::ignores},
    {"no-enable", Variant::no_enable},
    {"replays-enable", Variant::replays_enable},
}};

}  // namespace perf_shim::nic

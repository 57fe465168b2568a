// The states of a QP in which a call is counted: busy, fresh, quiet, waking and crowd.
#pragma once

#include <functional>
#include <string_view>

#include "calls.hpp"

namespace bench {

struct Operation {
  std::function<void(Sender, int burst)> run;
  bool has_builders = false;
  bool has_extended_cq = false;
};

void run_in(std::string_view situation, const Operation& operation, const rig::Host& host,
            Meter& meter);

}  // namespace bench

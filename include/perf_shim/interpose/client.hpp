// Tells who is making a QP. One object may hold several clients, so its name is not enough.
#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "perf_shim/queue/split_rule.hpp"

namespace perf_shim {

struct Recognition {
  Client client = Client::unknown;
  std::string_view name;
  std::string_view reason;
};

// On the thread that is creating the QP.
Recognition recognise_client(const ibv_qp_init_attr_ex& attributes);

// What a lookup of ibv_create_qp at `version` is to return in place of `hook`. NCCL gets an entry
// of its own, by which we know its QPs even if it is linked into something larger.
void* create_qp_entry_for(const char* version, void* hook);

}  // namespace perf_shim

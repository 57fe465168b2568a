#include "built_in.hpp"

#include <array>

namespace perf_shim::cli {
namespace {

constexpr std::array scenarios{
    BuiltIn{"bulk-vs-latency", R"(
version = 1
duration = 20ms

[tenant bulk]
kind = bulk

[tenant latency]
kind = latency
)"},

    BuiltIn{"bulk-vs-rate", R"(
version = 1
duration = 20ms

[tenant bulk]
kind = bulk

[tenant rate]
kind = rate
)"},

    BuiltIn{"qp-hog", R"(
version = 1
duration = 30ms

[tenant single]
kind = bulk

[tenant hog]
kind = bulk
qps = 8
)"},

    BuiltIn{"many-tenants", R"(
version = 1
duration = 60ms
warm_up = 75%

[tenant bulk]
kind = bulk
count = 16
stagger = 3%

[tenant latency]
kind = latency
)"},

    BuiltIn{"arrivals", R"(
version = 1
duration = 120ms
warm_up = 0%

[tenant bulk]
kind = bulk

[tenant latency]
kind = latency
start = 20%
stop = 50%

[tenant visitor]
kind = bulk
start = 60%
stop = 75%
)"},

    BuiltIn{"inference", R"(
version = 1
duration = 40ms

[tenant decode]  # one message a step
message = 4 KiB
depth = 1
gap = 20us

[tenant kv]  # KV-cache transfers, in slices
message = 64 KiB
qps = 2
depth = 256
transfer = 2 GB

[tenant training]
message = 512 KiB
qps = 4
depth = 8
)"},

    BuiltIn{"disaggregated", R"(
version = 1
duration = 400ms
warm_up = 2%

[tenant push]  # two prefill hosts each write a KV cache to the first decode host
count = 2
host = prefill*
peers = decode1
message = 512 KiB
depth = 16
transfer = 2 GB
gap = 100ms
fabric_target = 10us

[tenant pull]  # and the second reads one from both
host = decode2
peers = prefill1, prefill2
opcode = read
message = 512 KiB
depth = 16
transfer = 2 GB
gap = 300ms
fabric_target = 10us

[tenant step-a]  # the decode hosts exchange a small message with each other
host = decode1
peers = decode2, decode3
message = 2 KiB
depth = 1
gap = 100us

[tenant step-b]
host = decode2
peers = decode1, decode3
message = 2 KiB
depth = 1
gap = 100us

[tenant step-c]
host = decode3
peers = decode1, decode2
message = 2 KiB
depth = 1
gap = 100us
)"},
    BuiltIn{"nixl", R"(
version = 1
duration = 60ms

[tenant kv]  # pulls a KV cache through UCX, a block at a time
kind = ucx
opcode = read
message = 45 KB
depth = 2000
gap = 2ms

[tenant decode]
kind = latency
opcode = read
)"},
    BuiltIn{"nccl", R"(
version = 1
duration = 60ms

[tenant sender]  # a ring leaves a host at one rank
kind = nccl
group = nccl

[tenant receiver]  # and enters at another, which tells its peer where each message may go
kind = nccl
group = nccl
opcode = write
message = 64
depth = 512
signal_every = 256
transfer = 64
gap = 42us  # a message's time at 100 Gb/s

[tenant latency]
kind = latency
)"},
};

}  // namespace

std::span<const BuiltIn> built_in_scenarios() { return scenarios; }

std::string built_in_names() {
  std::string names;
  for (const BuiltIn& scenario : scenarios) {
    if (!names.empty()) names += ", ";
    names += scenario.name;
  }
  return names;
}

}  // namespace perf_shim::cli

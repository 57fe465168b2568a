// Another library in the process of NCCL or Gloo. Like NCCL, it sends each message's length as the
// immediate. Unlike NCCL, it reads byte_len, so its QPs must stay whole.
#pragma once

#include <functional>

namespace client {

// Runs `job`. With LENGTH_READER set, one such QP is made before it and one after it, and each
// sends 4 messages of 256 KiB afterwards.
void beside_length_reader(const std::function<void()>& job);

}  // namespace client

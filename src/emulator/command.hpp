#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <system_error>
#include <vector>

#include "memory.hpp"

namespace perf_shim::nic {

[[noreturn]] inline void refuse(int error) {
  throw std::system_error(error, std::generic_category());
}

// One uverbs ioctl, read from and answered into the caller's memory.
class Command {
 public:
  Command(const Memory& memory, std::uint64_t address)
      : memory_(memory), attributes_address_(address + sizeof(ib_uverbs_ioctl_hdr)) {
    const auto header = memory.read<ib_uverbs_ioctl_hdr>(address);
    object_ = header.object_id;
    method_ = header.method_id;
    attributes_.resize(header.num_attrs);
    if (header.length != sizeof header + std::span(attributes_).size_bytes()) refuse(EINVAL);
    memory.read_bytes(attributes_address_, std::as_writable_bytes(std::span(attributes_)));
  }

  [[nodiscard]] bool is(std::uint16_t object, std::uint16_t method) const {
    return object_ == object && method_ == method;
  }

  [[nodiscard]] bool has(std::uint16_t id) const { return find(id) != attributes_.end(); }

  // A handle, a short value, or the address of an output. Zero if it is absent.
  [[nodiscard]] std::uint64_t value(std::uint16_t id) const { return has(id) ? find(id)->data : 0; }

  // As the kernel does, this pads a short input with zeros and cuts an output to fit.
  template <class T>
  [[nodiscard]] T in(std::uint16_t id) const {
    if (!has(id)) refuse(ENOSPC);
    const ib_uverbs_attr& attribute = *find(id);
    T input{};
    const auto bytes = std::as_writable_bytes(std::span(&input, 1));
    memory_.read_bytes(attribute.len <= sizeof attribute.data ? value_address(id) : attribute.data,
                       bytes.first(std::min<std::size_t>(attribute.len, sizeof input)));
    return input;
  }

  template <class T>
  void out(std::uint16_t id, const T& output) const {
    if (!has(id)) return;
    std::vector<std::byte> bytes(find(id)->len);
    std::memcpy(bytes.data(), &output, std::min(bytes.size(), sizeof output));
    memory_.write_bytes(find(id)->data, bytes);
  }

  void out_handle(std::uint16_t id, std::uint64_t handle) const {
    if (!has(id)) refuse(EINVAL);
    memory_.write(value_address(id), handle);
  }

  [[nodiscard]] std::uint64_t value_address(std::uint16_t id) const {
    const auto index = static_cast<std::size_t>(find(id) - attributes_.begin());
    return attributes_address_ + index * sizeof(ib_uverbs_attr) + offsetof(ib_uverbs_attr, data);
  }

 private:
  [[nodiscard]] std::vector<ib_uverbs_attr>::const_iterator find(std::uint16_t id) const {
    return std::ranges::find(attributes_, id, &ib_uverbs_attr::attr_id);
  }

  const Memory& memory_;
  std::uint64_t attributes_address_;
  std::uint16_t object_;
  std::uint16_t method_;
  std::vector<ib_uverbs_attr> attributes_;
};

}  // namespace perf_shim::nic

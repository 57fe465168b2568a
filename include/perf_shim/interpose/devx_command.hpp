#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace perf_shim {

// A copy of a firmware command that changes a QP's state.
class DevxCommand {
 public:
  static bool creates_qp(std::span<const std::uint8_t> bytes);
  // Nothing for any other command. Throws std::bad_alloc.
  static std::optional<DevxCommand> transition_in(std::span<const std::uint8_t> bytes);

  // The same change as ibv_modify_qp would be told of it, as far as we follow it. Returns the mask.
  int describe(ibv_qp_attr& attributes, bool is_ethernet) const;
  [[nodiscard]] std::uint8_t port_number() const;  // zero if it names none
  [[nodiscard]] bool sets_path() const;

  // Each leaves a path alone that has no such field.
  void set_traffic_class(std::uint8_t traffic_class, bool is_ethernet);
  void set_service_level(std::uint8_t level, bool is_ethernet);

  [[nodiscard]] bool may_be_spread() const;  // it has a source port, and no flow label
  [[nodiscard]] std::uint32_t remote_qp_number() const;
  void set_source_port(std::uint16_t port);

  [[nodiscard]] std::span<const std::uint8_t> bytes() const { return bytes_; }

 private:
  explicit DevxCommand(std::span<const std::uint8_t> bytes) : bytes_(bytes.begin(), bytes.end()) {}

  std::vector<std::uint8_t> bytes_;
};

}  // namespace perf_shim

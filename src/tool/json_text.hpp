#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace perf_shim::cli {

// In ASCII, whatever bytes its strings hold.
template <class Json>
std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace perf_shim::cli

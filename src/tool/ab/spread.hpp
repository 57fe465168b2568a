#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace perf_shim::cli {

struct Spread {
  double median = 0;
  double least = 0;
  double most = 0;
};

template <class Items, class Projection>
Spread spread_of(const Items& items, Projection value_of) {
  std::vector<double> values;
  values.reserve(items.size());
  for (const auto& item : items) values.push_back(std::invoke(value_of, item));
  if (values.empty()) return {};
  std::ranges::sort(values);
  const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  return {median, values.front(), values.back()};
}

}  // namespace perf_shim::cli

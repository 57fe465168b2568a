// A case's figures, each with its range over the seeds and its target.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

namespace perf_shim::ab {

struct Reading {
  static constexpr double unbounded = std::numeric_limits<double>::infinity();

  std::string label;
  double value = 0;
  std::string unit;
  int decimals = 1;
  double least = -unbounded;
  double most = unbounded;

  [[nodiscard]] Reading within(double low, double high) const {
    return {label, value, unit, decimals, low, high};
  }
  [[nodiscard]] Reading at_least(double low) const { return within(low, most); }
  [[nodiscard]] Reading at_most(double high) const { return within(least, high); }
};

inline Reading times(std::string label, double ratio) { return {std::move(label), ratio, "x", 2}; }
inline Reading percent(std::string label, double part) {
  return {std::move(label), 100 * part, "%"};
}

class Table {
 public:
  // Rows are matched with those of earlier seeds by their order.
  void begin_seed(std::uint64_t seed);

  // `objection` is a miss that no single reading shows.
  void row(const std::string& name, const std::vector<Reading>& readings,
           const std::string& objection = "");

  // Returns how many rows missed a target.
  [[nodiscard]] int print() const;

 private:
  struct Row {
    std::string name;
    std::vector<Reading> lowest;
    std::vector<Reading> highest;
    std::string missed_seeds;
    std::string objection;
  };

  std::vector<Row> rows_;
  std::size_t next_row_ = 0;
  std::uint64_t seed_ = 0;
};

}  // namespace perf_shim::ab

#include "table.hpp"

#include <algorithm>

#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

std::size_t width_of(const std::string& cell) {
  const auto begins_character = [](unsigned char byte) { return (byte & 0xc0U) != 0x80; };
  return static_cast<std::size_t>(std::ranges::count_if(printable(cell), begins_character));
}

}  // namespace

void print_table(std::ostream& out, const Table& table) {
  std::vector<std::size_t> widths(table.headings.size());
  const auto measure = [&](const Table::Row& row) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), width_of(row[column]));
    }
  };
  const auto print = [&](const Table::Row& row) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      const std::string cell = printable(row[column]);
      line += column < table.label_columns ? cell + padding : padding + cell;
      line += "  ";
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  };

  measure(table.headings);
  for (const auto& group : table.groups) std::ranges::for_each(group, measure);
  print(table.headings);
  for (const auto& group : table.groups) {
    if (&group != table.groups.data()) out << '\n';
    std::ranges::for_each(group, print);
  }
}

}  // namespace perf_shim::cli

// A table of plain text, for the terminal or the page to lay out.
#pragma once

#include <cstddef>
#include <ostream>
#include <string>
#include <vector>

namespace perf_shim::cli {

struct Table {
  using Row = std::vector<std::string>;

  Row headings;
  std::vector<std::vector<Row>> groups;  // a short row ends in empty cells
  std::size_t label_columns = 2;         // these go left, and figures go right
};

void print_table(std::ostream& out, const Table& table);

}  // namespace perf_shim::cli

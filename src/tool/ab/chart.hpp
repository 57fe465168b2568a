// Line charts as inline SVG. All text is plain, and is escaped here. The page supplies the styles.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace perf_shim::cli {

struct Tick {
  double value = 0;
  std::string label;
};

struct Axis {
  std::string title;
  std::vector<Tick> ticks;  // rising; the first and the last are the axis's ends
  bool logarithmic = false;
};

struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  std::string label;
  std::string style;  // CSS classes
  std::vector<Point> points;
  bool dotted = false;  // a dot on each point
};

struct Mark {
  double x = 0;
  std::string label;  // left out where there is no room
  std::string detail;
};

struct Chart {
  std::string title;
  Axis x;
  Axis y;  // with no ticks, it fits the series
  std::vector<Series> series;
  std::vector<Mark> marks;  // rising
  double shaded_until_x = 0;
};

// Round steps from zero to at least `most`.
std::vector<Tick> linear_ticks(double most);

std::string chart_html(Chart chart);

// For text and for quoted attributes.
std::string html_escaped(std::string_view text);

}  // namespace perf_shim::cli

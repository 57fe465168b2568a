#include "chart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "perf_shim/log/warning.hpp"

namespace perf_shim::cli {
namespace {

constexpr double width_px = 520;
constexpr double height_px = 290;
constexpr double left_px = 64;
constexpr double right_px = width_px - 24;
constexpr double top_px = 28;
constexpr double bottom_px = height_px - 44;

Tick tick_at(double value) {
  return {value, value < 10'000 ? fmt::format("{:g}", value) : fmt::format("{:g}k", value / 1000)};
}

// 1, 2, 5, 10 and so on; index 0 is 1.
double round_number(int index) {
  const int decade = static_cast<int>(std::floor(index / 3.0));
  return std::array{1, 2, 5}.at(static_cast<std::size_t>(index - 3 * decade)) *
         std::pow(10.0, decade);
}

int round_index_above(double value) {
  constexpr int limit = 36;
  int index = -limit;
  while (index < limit && round_number(index) < value) ++index;
  return index;
}

std::vector<Tick> logarithmic_ticks(double least, double most) {
  int first = round_index_above(least * 1.0001) - 1;
  const int last = std::max(round_index_above(most), first + 1);
  const int step = last - first > 9 ? 3 : 1;
  while (first % step != 0) --first;
  std::vector<Tick> ticks;
  for (int index = first; index < last + step; index += step)
    ticks.push_back(tick_at(round_number(index)));
  return ticks;
}

bool can_show(const Axis& axis, double value) {
  return std::isfinite(value) && (!axis.logarithmic || value > 0);
}

std::vector<Tick> fitted_ticks(const Chart& chart) {
  double least = std::numeric_limits<double>::max();
  double most = 0;
  for (const Series& series : chart.series) {
    for (const Point& point : series.points) {
      if (!can_show(chart.y, point.y)) continue;
      least = std::min(least, point.y);
      most = std::max(most, point.y);
    }
  }
  if (most <= 0) least = most = 1;
  return chart.y.logarithmic ? logarithmic_ticks(least, most) : linear_ticks(most);
}

double part_along(const Axis& axis, double value) {
  const auto scaled = [&](double plain) { return axis.logarithmic ? std::log(plain) : plain; };
  const double from = scaled(axis.ticks.front().value);
  return std::clamp((scaled(value) - from) / (scaled(axis.ticks.back().value) - from), 0.0, 1.0);
}

double x_px(const Chart& chart, double x) {
  return std::lerp(left_px, right_px, part_along(chart.x, x));
}
double y_px(const Chart& chart, double y) {
  return std::lerp(bottom_px, top_px, part_along(chart.y, y));
}

std::string text_svg(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     html_escaped(text));
}

std::string axes_svg(const Chart& chart) {
  std::string svg;
  if (chart.shaded_until_x > 0) {
    svg += fmt::format(R"(<path class="shade" d="M{} {}H{:.1f}V{}H{}z"/>)", left_px, top_px,
                       x_px(chart, chart.shaded_until_x), bottom_px, left_px);
  }
  for (const Tick& tick : chart.y.ticks) {
    const double y = y_px(chart, tick.value);
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", left_px, y, right_px);
    svg += text_svg(left_px - 7, y + 4, "end", tick.label);
  }
  for (const Tick& tick : chart.x.ticks) {
    const double x = x_px(chart, tick.value);
    svg += fmt::format(R"(<path class="grid" d="M{:.1f} {}v5"/>)", x, bottom_px);
    svg += text_svg(x, bottom_px + 18, "middle", tick.label);
  }
  svg += text_svg((left_px + right_px) / 2, height_px - 6, "middle", chart.x.title);
  return svg + "<g transform=\"rotate(-90)\">" +
         text_svg(-(top_px + bottom_px) / 2, 12, "middle", chart.y.title) + "</g>\n";
}

// The line breaks where a value cannot be shown.
std::string series_svg(const Chart& chart, const Series& series) {
  std::string path;
  std::string dots;
  bool joined = false;
  for (const Point& point : series.points) {
    if (!can_show(chart.x, point.x) || !can_show(chart.y, point.y)) {
      joined = false;
      continue;
    }
    const double x = x_px(chart, point.x);
    const double y = y_px(chart, point.y);
    path += fmt::format("{}{:.1f} {:.1f}{}", joined ? 'L' : 'M', x, y, joined ? "" : "h0");
    joined = true;
    if (!series.dotted) continue;
    dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{:.4g}</title></circle>)",
                        x, y, point.y);
  }
  return fmt::format("<g class=\"series {}\"><title>{}</title><path d=\"{}\"/>{}</g>\n",
                     html_escaped(series.style), html_escaped(series.label), path, dots);
}

std::string marks_svg(const Chart& chart) {
  constexpr double letter_px = 6.5;
  std::string svg;
  double free_from_px = 0;
  for (const Mark& mark : chart.marks) {
    const double x = x_px(chart, mark.x);
    svg += fmt::format(R"(<g class="mark"><title>{}</title><path class="rule" d="M{:.1f} {}V{}"/>)",
                       html_escaped(mark.detail), x, top_px, bottom_px);
    svg += fmt::format(R"(<path d="M{:.1f} {}l-5-9h10z"/>)", x, top_px);
    const double label_px = letter_px * static_cast<double>(mark.label.size());
    const double from_px = std::min(x - 5, width_px - label_px);
    if (from_px >= free_from_px) {
      svg += text_svg(from_px, top_px - 14, "start", mark.label);
      free_from_px = from_px + label_px;
    }
    svg += "</g>\n";
  }
  return svg;
}

}  // namespace

std::vector<Tick> linear_ticks(double most) {
  if (most <= 0) most = 1;
  const double step = round_number(round_index_above(most / 7));
  const int steps = static_cast<int>(std::clamp(std::ceil(most / step - 1e-6), 1.0, 7.0));
  std::vector<Tick> ticks;
  for (int index = 0; index <= steps; ++index) ticks.push_back(tick_at(index * step));
  return ticks;
}

std::string chart_html(Chart chart) {
  if (chart.y.ticks.empty()) chart.y.ticks = fitted_ticks(chart);
  std::string svg = axes_svg(chart) + marks_svg(chart);
  std::string legend;
  for (const Series& series : chart.series) {
    svg += series_svg(chart, series);
    legend += fmt::format(R"(<span><i class="{}"></i>{}</span>)", html_escaped(series.style),
                          html_escaped(series.label));
  }
  return fmt::format(
      "<figure><figcaption>{0}</figcaption>\n"
      "<svg viewBox=\"0 0 {1} {2}\" role=\"img\" aria-label=\"{0}\">\n{3}</svg>\n"
      "<div class=\"legend\">{4}</div></figure>\n",
      html_escaped(chart.title), width_px, height_px, svg, legend);
}

std::string html_escaped(std::string_view text) {
  std::string result;
  for (const char character : printable(text)) {
    switch (character) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      case '\'': result += "&#39;"; break;
      default: result += character;
    }
  }
  return result;
}

}  // namespace perf_shim::cli

// The function is sampled wherever it bends. From the left, each segment then takes as many samples
// as one line can. All heights are in steps of the output.

#include "backends/int16/pwl_design.h"

#include <deque>
#include <map>
#include <span>

#include "base/function_ref.h"

namespace lamina::int16 {
namespace {

constexpr int64_t kLeastSum = std::numeric_limits<int32_t>::min();
constexpr int64_t kMostSum = std::numeric_limits<int32_t>::max();
constexpr double kSteepest = 32767.0 / 256;
/// Nothing is gained below this, since results are rounded.
constexpr double kFinest = 0.25;

struct Point {
  /// -1 below 16 bits, 1 above them, 2 for NaN, else 0.
  int side() const { return std::isnan(y) ? 2 : y >= 32767.5 ? 1 : y <= -32768.5 ? -1 : 0; }

  int64_t x;
  double y;
};

using Points = std::span<const Point>;
using Target = FunctionRef<double(int64_t)>;

struct Tolerance {
  double at(double y) const { return std::clamp(std::abs(y) * relative, least, most); }

  /// The error beside small results gives way first.
  void loosen() {
    constexpr double kFactor = 1.15;
    relative *= kFactor;
    least *= kFactor;
    most = std::max(most, least);
  }

  double relative;
  double least;
  double most;
};

/// A segment before its start is fitted to the rounding.
struct Line {
  double gradient() const { return std::ldexp(slope, -shift); }

  int64_t x;
  double level;
  int16_t slope = 0;
  int shift = 8;
  bool is_clamp = false;
  /// It starts at zero, and has to give zero there.
  bool is_at_origin = false;
};

/// With the finest shift that holds the gradient.
Line line_with(double gradient) {
  int shift = 32;
  while (shift > 8 && std::abs(std::ldexp(gradient, shift)) >= 32767.5) {
    shift -= 8;
  }
  int64_t ignored = 0;
  return {0, 0, round_to<int16_t>(std::ldexp(gradient, shift), ignored), shift};
}

std::vector<Point> sample(Target target, const Tolerance& tolerance) {
  constexpr size_t kMostPoints = 1 << 15;
  std::map<int64_t, double> points;
  for (int step = 0; step <= 31 * 8; ++step) {
    const auto x = static_cast<int64_t>(std::exp2(step / 8.0));
    for (const int64_t place : {-x, int64_t{0}, std::min(x, kMostSum)}) {
      points[place] = target(place);
    }
  }
  std::deque<std::pair<Point, Point>> gaps;
  for (auto next = std::next(points.begin()); next != points.end(); ++next) {
    const auto& [x, y] = *std::prev(next);
    gaps.emplace_back(Point{x, y}, Point{next->first, next->second});
  }
  for (; !gaps.empty() && points.size() < kMostPoints; gaps.pop_front()) {
    const auto [a, b] = gaps.front();
    if (b.x - a.x < 2) {
      continue;
    }
    const int64_t x = a.x + (b.x - a.x) / 2;
    const Point middle{x, target(x)};
    const double gradient = (b.y - a.y) / static_cast<double>(b.x - a.x);
    const double bend = std::abs(a.y + gradient * static_cast<double>(x - a.x) - middle.y);
    // A line that is not quite exact has to end somewhere too.
    constexpr double kLongestRise = 64;
    const bool is_coarse = bend > tolerance.at(middle.y) / 64 || std::abs(gradient) > kSteepest ||
                           std::abs(b.y - a.y) > kLongestRise;
    if (a.side() != b.side() || middle.side() != a.side() || (a.side() == 0 && is_coarse)) {
      points[x] = middle.y;
      gaps.insert(gaps.end(), {{a, middle}, {middle, b}});
    }
  }
  std::vector<Point> list;
  list.reserve(points.size());
  const auto defined =
      std::ranges::find_if(points, [](auto& it) { return !std::isnan(it.second); });
  double last = defined == points.end() ? 0 : defined->second;
  for (const auto& [x, y] : points) {
    last = std::isnan(y) ? last : y;
    list.push_back({x, last});
  }
  return list;
}

struct Fit {
  Line line;
  bool holds;
};

/// A line along the chord, which is the best one where the function bends one way.
Fit fit(Points points, const Tolerance& tolerance) {
  const Point& first = points.front();
  const auto run = static_cast<double>(points.back().x - first.x);
  Line line = line_with(run == 0 ? 0 : (points.back().y - first.y) / run);
  const double gradient = line.gradient();
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  for (const auto& [x, y] : points) {
    const double level = y - gradient * static_cast<double>(x - first.x);
    low = std::max(low, level - tolerance.at(y));
    high = std::min(high, level + tolerance.at(y));
  }
  line.x = first.x;
  line.level = (low + high) / 2;
  return {line, low <= high};
}

void cover_with_slopes(Points points, const Tolerance& tolerance, std::vector<Line>& lines) {
  while (!points.empty()) {
    // Between two samples that are no neighbours there has to be a slope, however it fits.
    size_t count = points.size() > 1 && points[1].x > points[0].x + 1 ? 2 : 1;
    size_t step = 1;
    const auto holds = [&](size_t more) {
      return count + more <= points.size() && fit(points.first(count + more), tolerance).holds;
    };
    for (; holds(step); step *= 2) {
      count += step;
    }
    while ((step /= 2) > 0) {
      count += holds(step) ? step : 0;
    }
    lines.push_back(fit(points.first(count), tolerance).line);
    const bool leaves_gap = count < points.size() && points[count].x > points[count - 1].x + 1;
    points = points.subspan(leaves_gap ? count - 1 : count);
  }
}

/// Towards the ends of int32, a function that levels off gets exactly its limit: a ReLU's zero, or
/// an open gate's one.
void cover(Points points, const Tolerance& tolerance, std::vector<Line>& lines) {
  const auto count_level = [&](const auto& first, const auto& last) {
    const double limit = std::round(first->y);
    const auto strays = [&](const Point& point) {
      return std::abs(point.y - limit) > std::max(tolerance.at(point.y), 0.5);
    };
    return static_cast<size_t>(std::find_if(first, last, strays) - first);
  };
  if (points.front().x == kLeastSum) {
    if (const size_t count = count_level(points.begin(), points.end()); count > 1) {
      lines.push_back({kLeastSum, std::round(points.front().y)});
      if (count == points.size()) {
        return;
      }
      points = points.subspan(points[count].x > points[count - 1].x + 1 ? count - 1 : count);
    }
  }
  const size_t tail =
      points.back().x == kMostSum ? count_level(points.rbegin(), points.rend()) : size_t{0};
  if (tail <= 1) {
    cover_with_slopes(points, tolerance, lines);
    return;
  }
  const Point& start = points[points.size() - tail];
  cover_with_slopes(points.first(points.size() - tail + 1), tolerance, lines);
  if (lines.back().x == start.x) {
    lines.pop_back();
  }
  lines.push_back({start.x, std::round(points.back().y)});
}

std::vector<Line> lines_through(Points points, const Tolerance& tolerance) {
  std::vector<Line> lines;
  while (!points.empty()) {
    const int side = points.front().side();
    const auto end = std::ranges::find_if(points, [&](auto& it) { return it.side() != side; });
    if (side == 0) {
      cover({points.begin(), end}, tolerance, lines);
    } else {
      // It leaves 16 bits at once, so that each use counts as a clamp.
      lines.push_back(
          {points.front().x, side * 32768.0, static_cast<int16_t>(side * 32767), 8, true});
    }
    points = {end, points.end()};
  }
  return lines;
}

/// With a line that starts at zero.
std::vector<Line> lines_through_origin(Points points, const Tolerance& tolerance) {
  const auto origin = std::ranges::find(points, 0, &Point::x);
  std::vector<Line> lines = lines_through({points.begin(), origin + 1}, tolerance);
  std::erase_if(lines, [](const Line& line) { return line.x == 0; });
  std::vector<Line> above = lines_through({origin, points.end()}, tolerance);
  above[0].is_at_origin = true;
  lines.insert(lines.end(), above.begin(), above.end());
  return lines;
}

/// A segment rounds down. It rounds the line to nearest if it starts where the line crosses a half,
/// so its start moves there, unless that takes it or its neighbour too far from the function.
PwlSegment segment_of(const Line& line, const PwlSegment* before, int64_t end, Target target,
                      const Tolerance& tolerance) {
  const double gradient = line.gradient();
  const bool rounds = !line.is_clamp && gradient != std::trunc(gradient);
  const auto starting = [&](int64_t x, double y) {
    int64_t ignored = 0;
    return PwlSegment{static_cast<int32_t>(x), round_to<int16_t>(y, ignored), line.slope,
                      line.shift};
  };
  const double raised = line.level + 0.5;
  if (rounds && before != nullptr && std::abs(gradient) < 0.5) {
    const double nearest = std::round(raised);
    const double side = raised < nearest ? -1 : 1;
    for (const double y : {nearest, nearest + side, nearest - side}) {
      const int64_t x = line.x + static_cast<int64_t>(std::ceil((y - raised) / gradient));
      if (x <= before->x0 || x >= end || y < -32768 || y > 32767 || (line.is_at_origin && x > 0)) {
        continue;
      }
      const double wanted = target(x > line.x ? x - 1 : x);
      const double got =
          x > line.x ? std::clamp(static_cast<double>(before->at(x - 1)), -32768.0, 32767.0) : y;
      if (std::abs(got - wanted) <= tolerance.at(wanted) + 0.5) {
        return starting(x, y);
      }
    }
  }
  return starting(line.x, line.is_at_origin ? 0 : rounds ? raised : line.level);
}

Pwl pwl_of(Points points, Tolerance tolerance, Target target,
           std::vector<Line> (*find_lines)(Points, const Tolerance&)) {
  std::vector<Line> lines = find_lines(points, tolerance);
  while (lines.size() > Pwl::kMostSegments && tolerance.least < 65536) {
    tolerance.loosen();
    lines = find_lines(points, tolerance);
  }
  lines.resize(std::min<size_t>(lines.size(), Pwl::kMostSegments));

  std::vector<PwlSegment> segments;
  segments.reserve(lines.size());
  for (size_t index = 0; index < lines.size(); ++index) {
    const int64_t end = index + 1 < lines.size() ? lines[index + 1].x : kMostSum;
    segments.push_back(
        segment_of(lines[index], index == 0 ? nullptr : &segments.back(), end, target, tolerance));
  }
  return Pwl(std::move(segments));
}

double range_of(Points points, const PwlGoal& goal) {
  const auto [low, high] = std::ranges::minmax(points, {}, &Point::y);
  const double known = goal.range.value_or(HUGE_VAL) * goal.output_scale;
  return std::max(std::min(high.y - low.y, known), 1.0);
}

}  // namespace

Pwl design_pwl(const Curve& curve, const PwlGoal& goal) {
  const auto target = [&](int64_t x) {
    const double y = curve(static_cast<double>(x) / goal.input_scale) * goal.output_scale;
    return std::clamp(y, -32769.0, 32768.0);
  };
  const double range = range_of(sample(target, {0, 1024, 1024}), goal);
  // Rounding takes up to one step of what is allowed.
  const double most = curve.is_angular() ? kFinest : std::max(goal.error * range - 1, kFinest);
  const Tolerance tolerance{10 * goal.error, std::max(most / 32, kFinest), most};
  const std::vector<Point> points = sample(target, tolerance);
  Pwl pwl = pwl_of(points, tolerance, target, lines_through);
  // Silence is to stay silence.
  if (int64_t ignored = 0; target(0) == 0 && pwl(0, ignored) != 0) {
    pwl = pwl_of(points, tolerance, target, lines_through_origin);
  }
  pwl.name = curve.name();
  const auto measure = [&](int64_t x, double y) {
    int64_t ignored = 0;
    const double error = pwl(static_cast<int32_t>(x), ignored) - std::clamp(y, -32768.0, 32767.0);
    pwl.error = std::max(pwl.error, std::abs(error) / range);
  };
  for (const auto& [x, y] : points) {
    measure(x, y);
    measure(std::max(x - 1, kLeastSum), target(std::max(x - 1, kLeastSum)));
  }
  return pwl;
}

double exact_slope_from(double slope) {
  const int shift = line_with(slope).shift;
  return std::ldexp(std::ceil(std::ldexp(slope, shift) * (1 - 1e-12)), -shift);
}

}  // namespace lamina::int16

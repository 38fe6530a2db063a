#include "backends/cpu/quantized_weights.h"

#include <cstring>

#include "backends/cpu/tasks.h"

namespace lamina::cpu {
namespace {

/// The packed weights start with one of these for each panel.
struct PanelEntry {
  Dot dot;
  int64_t offset;
  int64_t steps;
  int64_t spill_count;
  int64_t spills_offset;
};

/// Reads the steps of one panel from a matrix, in their order, and sums its columns.
class StepReader {
 public:
  StepReader(const ByteMatrices& matrices, const uint8_t* first_column, int64_t columns,
             DType dtype)
      : matrices_(matrices),
        from_(first_column),
        columns_(columns),
        flip_(dtype == DType::uint8 ? 0 : 0x80) {}

  /// Four bytes for each column. Terms beyond the last are zero.
  template <class T>
  void read(T* row) {
    constexpr int kTerms = 4 / sizeof(T);
    std::array<int64_t, kTerms> offsets{};
    std::array<int, kTerms> masks{};
    for (int term = 0; term < kTerms && tap_ < matrices_.taps; ++term) {
      offsets[term] = channel_ * matrices_.channel_stride + tap_;
      masks[term] = -1;
      if (++channel_ == matrices_.channels) {
        channel_ = 0;
        ++tap_;
      }
    }
    const int64_t stride = matrices_.column_stride;
    const int flip = flip_;
    const uint8_t* source = from_;
    for (uint32_t& sum : std::span(sums_).first(columns_)) {
      int total = 0;
#pragma GCC unroll 4
      for (int term = 0; term < kTerms; ++term) {
        const int weight = ((source[offsets[term]] ^ flip) - 128) & masks[term];
        *row++ = static_cast<T>(weight);
        total += weight;
      }
      sum += total;
      source += stride;
    }
  }

  void write_sums(std::byte* to, int64_t width) const { std::memcpy(to, sums_.data(), 4 * width); }

 private:
  const ByteMatrices& matrices_;
  const uint8_t* from_;
  int64_t columns_;
  int flip_;
  int64_t tap_ = 0;
  int64_t channel_ = 0;
  std::array<uint32_t, QuantizedKernels::kWidestPanel> sums_{};
};

class PanelPacker {
 public:
  PanelPacker(const Kernels& kernels, const ByteMatrices& matrices, DType dtype)
      : kernels_(&quantized_kernels(kernels.isa)),
        matrices_(matrices),
        dtype_(dtype),
        lanes_(kernels.lanes),
        panel_columns_(kernels_->panel_columns),
        panels_each_(divide_up(matrices.columns, panel_columns_)),
        plain_(has_vnni(kernels.isa) ? Dot::vnni : Dot::pairs) {}

  Dot plain_dot() const { return plain_; }

  /// What the form for any weights takes. No other is chosen unless it fits too.
  int64_t bytes() const {
    return entries_bytes() + matrices_.count * plain_bytes(matrices_.columns);
  }

  /// Allocates nothing.
  void pack_plain(const uint8_t* from, std::byte* to, Team& team) const {
    for_each_panel(team, [&](int64_t panel, int) {
      const int64_t offset = entries_bytes() +
                             panel / panels_each_ * plain_bytes(matrices_.columns) +
                             plain_bytes(first_column(panel));
      reinterpret_cast<PanelEntry*>(to)[panel] = {plain_, offset, steps(plain_), 0, offset};
      if (plain_ == Dot::pairs) {
        gather<int16_t>(from, panel, to + offset);
      } else {
        gather<int8_t>(from, panel, to + offset);
      }
    });
  }

  void pack_best(const uint8_t* from, std::byte* to, Team& team) const {
    const Dot dot = plain_ == Dot::pairs && can_split() ? choose(from) : plain_;
    if (dot == plain_ || !pack_split(dot, from, to, team)) {
      pack_plain(from, to, team);
    }
  }

 private:
  int64_t panels() const { return matrices_.count * panels_each_; }
  int64_t first_column(int64_t panel) const { return panel % panels_each_ * panel_columns_; }
  int64_t columns(int64_t panel) const {
    return std::min(panel_columns_, matrices_.columns - first_column(panel));
  }
  int64_t width(int64_t panel) const { return round_up(columns(panel), lanes_); }
  int64_t steps(Dot dot) const { return divide_up(matrices_.depth(), dot == Dot::pairs ? 2 : 4); }
  int64_t entries_bytes() const { return round_up(panels() * sizeof(PanelEntry), os::kAlignment); }
  int64_t plain_bytes(int64_t count) const {
    return 4 * round_up(count, lanes_) * (1 + steps(plain_));
  }

  bool can_split() const { return kernels_->multiply[static_cast<int>(Dot::quads)] != nullptr; }

  /// The steps whose products meet in one 16-bit sum.
  static int64_t span(Dot dot) { return dot == Dot::octets ? 2 : 1; }

  /// A last step without a partner becomes a spill.
  int64_t whole_steps(Dot dot) const { return steps(dot) - steps(dot) % span(dot); }

  StepReader reader(const uint8_t* from, int64_t panel) const {
    return {matrices_,
            from + panel / panels_each_ * matrices_.columns * matrices_.depth() +
                first_column(panel) * matrices_.column_stride,
            columns(panel), dtype_};
  }

  template <class T>
  void gather(const uint8_t* from, int64_t panel, std::byte* to) const {
    std::memset(to, 0, plain_bytes(width(panel)));
    StepReader weights = reader(from, panel);
    for (int64_t step = 1; step <= steps(plain_); ++step) {
      weights.read(reinterpret_cast<T*>(to + 4 * step * width(panel)));
    }
    weights.write_sums(to, width(panel));
  }

  /// Moves into spills whatever could saturate a 16-bit sum, and gives their number. With a null
  /// `to`, it only counts them.
  int64_t split(Dot dot, const uint8_t* from, int64_t panel, std::byte* to = nullptr,
                int32_t* spills = nullptr) const {
    const int64_t row_bytes = 4 * width(panel);
    using TwoSteps = std::array<int8_t, 2 * 4 * QuantizedKernels::kWidestPanel>;
    TwoSteps left{};
    TwoSteps discarded;
    const auto place = [&](int64_t step) {
      return to != nullptr ? reinterpret_cast<int8_t*>(to) + (1 + step) * row_bytes
                           : discarded.data();
    };
    StepReader weights = reader(from, panel);
    int64_t spill_count = 0;
    for (int64_t first = 0, end = steps(dot); first < end; first += span(dot)) {
      const int64_t count = std::min(span(dot), end - first);
      for (int64_t step = 0; step < count; ++step) {
        weights.read(&left[step * row_bytes]);
      }
      if (count == span(dot) && !kernels_->take_safe(left.data(), count, row_bytes, place(first))) {
        continue;
      }
      for (int64_t step = 0; step < count; ++step) {
        int8_t* row = &left[step * row_bytes];
        for (; std::any_of(row, row + row_bytes, std::identity()); ++spill_count) {
          kernels_->take_safe(row, 1, row_bytes, place(whole_steps(dot) + spill_count));
          if (to != nullptr) {
            spills[spill_count] = static_cast<int32_t>(4 * (first + step));
          }
        }
      }
    }
    if (to != nullptr) {
      weights.write_sums(to, width(panel));
    }
    return spill_count;
  }

  /// From a few of the panels.
  Dot choose(const uint8_t* from) const {
    // The time for four terms, against that of `quads` and of any spill.
    constexpr double kPairsCost = 1.2;
    constexpr double kOctetsCost = 0.8;
    std::array<double, 3> costs{};
    for (int64_t panel = 0; panel < panels(); panel += divide_up(panels(), 3)) {
      costs[static_cast<int>(Dot::pairs)] +=
          kPairsCost * static_cast<double>(steps(Dot::pairs)) / 2;
      for (const Dot dot : {Dot::quads, Dot::octets}) {
        costs[static_cast<int>(dot)] +=
            (dot == Dot::octets ? kOctetsCost : 1) * static_cast<double>(whole_steps(dot)) +
            static_cast<double>(split(dot, from, panel));
      }
    }
    return static_cast<Dot>(std::ranges::min_element(costs) - costs.begin());
  }

  /// Counts each panel's spills, to know where it lies. Gives false if they are too many.
  bool pack_split(Dot dot, const uint8_t* from, std::byte* to, Team& team) const {
    auto* entries = reinterpret_cast<PanelEntry*>(to);
    for_each_panel(team, [&](int64_t panel, int) {
      entries[panel] = {dot, 0, whole_steps(dot), split(dot, from, panel), 0};
    });
    int64_t offset = entries_bytes();
    for (int64_t panel = 0; panel < panels(); ++panel) {
      PanelEntry& entry = entries[panel];
      entry.offset = offset;
      entry.spills_offset = offset + 4 * width(panel) * (1 + entry.steps + entry.spill_count);
      offset = round_up(entry.spills_offset + 4 * entry.spill_count, os::kAlignment);
    }
    if (offset > bytes()) {
      return false;
    }
    for_each_panel(team, [&](int64_t panel, int) {
      split(dot, from, panel, to + entries[panel].offset,
            reinterpret_cast<int32_t*>(to + entries[panel].spills_offset));
    });
    return true;
  }

  template <class Work>
  void for_each_panel(Team& team, const Work& work) const {
    for_each_item(team, panels(), matrices_.depth() * panel_columns_, work);
  }

  const QuantizedKernels* kernels_;
  ByteMatrices matrices_;
  DType dtype_;
  int64_t lanes_;
  int64_t panel_columns_;
  int64_t panels_each_;
  Dot plain_;
};

struct DepthwisePacker {
  static constexpr int64_t kBlock = QuantizedKernels::kDepthwiseBlock;

  int64_t block_bytes() const { return 4 * kBlock * (1 + divide_up(taps, 2)); }
  int64_t bytes() const { return divide_up(channels, kBlock) * block_bytes(); }

  void operator()(const void* from, const void* zeros, void* to) const {
    const auto value = [&](const void* values, int64_t index) {
      return is_signed ? static_cast<const int8_t*>(values)[index]
                       : static_cast<const uint8_t*>(values)[index];
    };
    std::memset(to, 0, bytes());
    for (int64_t place = 0; place < round_up(channels, kBlock); ++place) {
      const int64_t lane = place % kBlock;
      const int64_t channel = std::min(place - lane, channels - kBlock) + lane;
      const int zero = zeros != nullptr ? value(zeros, zero_varies ? channel : 0) : 0;
      std::byte* block = static_cast<std::byte*>(to) + place / kBlock * block_bytes();
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int weight = value(from, channel * taps + tap) - zero;
        reinterpret_cast<uint32_t*>(block)[lane] += weight;
        reinterpret_cast<int16_t*>(block)[2 * ((1 + tap / 2) * kBlock + lane) + tap % 2] =
            static_cast<int16_t>(weight);
      }
    }
  }

  int64_t channels;
  int64_t taps;
  bool is_signed;
  bool zero_varies;
};

}  // namespace

BytePanels::BytePanels(Lowering& lowering, StepBuilder& step, ValueId weight,
                       const ByteMatrices& matrices)
    : panel_columns_(quantized_kernels(lowering.kernels.isa).panel_columns),
      panels_each_(divide_up(matrices.columns, panel_columns_)) {
  PlanBuilder& builder = lowering.builder;
  const PanelPacker packer(lowering.kernels, matrices, lowering.fact(weight).dtype);
  if (const Tensor constant = builder.graph().constant(weight)) {
    std::string form = packer.plain_dot() == Dot::vnni ? "vnni" : "bytes";
    form += matrices.column_stride == 1 ? " " : " t";
    form += std::to_string(matrices.count);
    address_ = lowering.prepared(step, constant, form, packer.bytes(), [&](void* to, Team& team) {
      packer.pack_best(static_cast<const uint8_t*>(constant.data()), static_cast<std::byte*>(to),
                       team);
    });
    return;
  }
  StepBuilder packing(builder, "cpu");
  const Address from = packing.read(weight, builder.dense(weight));
  const Address to = packing.use(builder.temporary(packer.bytes()));
  packing.finish("pack", [packer, from, to](const Frame& frame) {
    packer.pack_plain(frame.at<const uint8_t>(from), frame.at<std::byte>(to), frame.team);
  });
  address_ = step.use(to);
}

Dot BytePanels::dot(const Frame& frame) const {
  return frame.at<const PanelEntry>(address_)->dot;
}

BytePanel BytePanels::panel(const Frame& frame, int64_t matrix, int64_t column) const {
  const auto* start = frame.at<const std::byte>(address_);
  const PanelEntry& entry =
      frame.at<const PanelEntry>(address_)[matrix * panels_each_ + column / panel_columns_];
  return {start + entry.offset, entry.steps,
          reinterpret_cast<const int32_t*>(start + entry.spills_offset), entry.spill_count};
}

Address pack_byte_depthwise(Lowering& lowering, StepBuilder& step, ValueId weight, ValueId zero) {
  PlanBuilder& builder = lowering.builder;
  const Fact& fact = lowering.fact(weight);
  const DepthwisePacker packer{fact.shape[0], fact.size() / fact.shape[0],
                               fact.dtype == DType::int8,
                               zero != kNoValue && lowering.fact(zero).size() > 1};
  const Tensor weights = builder.graph().constant(weight);
  const Tensor zeros = builder.graph().constant(zero);
  if (weights && (zeros || zero == kNoValue)) {
    const std::string form = std::to_string(reinterpret_cast<uintptr_t>(zeros.data()));
    return lowering.prepared(step, weights, "depthwise less " + form, packer.bytes(),
                             [&](void* to, Team&) { packer(weights.data(), zeros.data(), to); });
  }
  StepBuilder packing(builder, "cpu");
  const Address from = packing.read(weight, builder.dense(weight));
  const Parameter zero_points(lowering, packing, zero);
  const Address to = packing.use(builder.temporary(packer.bytes()));
  packing.finish("pack", [packer, from, zero_points, to](const Frame& frame) {
    packer(frame.at<const void>(from), zero_points.at(frame), frame.at<void>(to));
  });
  return step.use(to);
}

}  // namespace lamina::cpu

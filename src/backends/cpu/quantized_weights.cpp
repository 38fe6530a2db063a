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

/// A panel's steps of four signed bytes a column, before it is known how much room they need.
class PanelDraft {
 public:
  PanelDraft(int64_t width, int64_t steps)
      : row_bytes_(4 * width), steps_(steps), bytes_((1 + steps) * row_bytes_) {}

  std::byte* data() { return reinterpret_cast<std::byte*>(bytes_.data()); }
  int64_t steps() const { return steps_; }
  int64_t spill_count() const { return std::ssize(spills_); }
  int64_t weight_bytes() const { return std::ssize(bytes_); }
  int64_t bytes() const { return round_up(weight_bytes() + 4 * spill_count(), os::kAlignment); }

  /// Moves into spills whatever could saturate a 16-bit sum over `span` steps.
  void split(int64_t span) {
    const int64_t all_steps = steps_;
    steps_ -= steps_ % span;
    std::vector<int8_t> left(span * row_bytes_);
    for (int64_t first = 0; first < all_steps; first += span) {
      const int64_t count = std::min(span, all_steps - first);
      int8_t* rows = &bytes_[(1 + first) * row_bytes_];
      std::copy_n(rows, count * row_bytes_, left.data());
      if (count < span) {
        // A last step without a partner becomes a spill.
        bytes_.erase(bytes_.begin() + (1 + first) * row_bytes_,
                     bytes_.begin() + (2 + first) * row_bytes_);
      } else {
        take(left.data(), count, rows);
      }
      for (int64_t step = 0; step < count; ++step) {
        const std::span row(&left[step * row_bytes_], row_bytes_);
        while (std::ranges::any_of(row, [](int8_t weight) { return weight != 0; })) {
          bytes_.resize(bytes_.size() + row_bytes_);
          take(row.data(), 1, &bytes_[bytes_.size() - row_bytes_]);
          spills_.push_back(static_cast<int32_t>(4 * (first + step)));
        }
      }
    }
  }

  void write(std::byte* to) const {
    std::memcpy(to, bytes_.data(), bytes_.size());
    std::ranges::copy(spills_, reinterpret_cast<int32_t*>(to + bytes_.size()));
  }

 private:
  /// Moves as much as is safe. Inputs are at most 255, and 255 times 128 fits 16 bits, so the
  /// weights of either sign that meet in one sum may add up to that.
  void take(int8_t* from, int64_t steps, int8_t* to) const {
    for (int64_t pair = 0; pair < row_bytes_; pair += 2) {
      int low = -128;
      int high = 128;
      for (int64_t term = 0; term < 2 * steps; ++term) {
        const int64_t at = term / 2 * row_bytes_ + pair + term % 2;
        const int taken = std::min(std::max<int>(from[at], low), high);
        low -= std::min(taken, 0);
        high -= std::max(taken, 0);
        to[at] = static_cast<int8_t>(taken);
        from[at] = static_cast<int8_t>(from[at] - taken);
      }
    }
  }

  int64_t row_bytes_;
  int64_t steps_;
  std::vector<int8_t> bytes_;
  std::vector<int32_t> spills_;
};

class PanelPacker {
 public:
  PanelPacker(const Kernels& kernels, const ByteMatrices& matrices, DType dtype)
      : matrices_(matrices),
        lanes_(kernels.lanes),
        panel_columns_(quantized_kernels(kernels.isa).panel_columns),
        panels_each_(divide_up(matrices.columns, panel_columns_)),
        flip_(dtype == DType::uint8 ? 0x80 : 0),
        plain_(has_vnni(kernels.isa) ? Dot::vnni : Dot::pairs),
        has_quads_(quantized_kernels(kernels.isa).multiply[static_cast<int>(Dot::quads)]) {}

  Dot plain_dot() const { return plain_; }

  /// What the form for any weights takes. No other is chosen unless it fits too.
  int64_t bytes() const {
    return entries_bytes() + matrices_.count * plain_bytes(matrices_.columns);
  }

  /// Allocates nothing.
  void pack_plain(const uint8_t* from, std::byte* to, Team& team) const {
    for_each_item(team, panels(), matrices_.depth() * panel_columns_, [&](int64_t panel, int) {
      const int64_t offset = entries_bytes() +
                             panel / panels_each_ * plain_bytes(matrices_.columns) +
                             plain_bytes(first_column(panel));
      reinterpret_cast<PanelEntry*>(to)[panel] = {plain_, offset, steps(plain_), 0, offset};
      std::memset(to + offset, 0, plain_bytes(width(panel)));
      if (plain_ == Dot::pairs) {
        gather<int16_t>(from, panel, to + offset);
      } else {
        gather<int8_t>(from, panel, to + offset);
      }
    });
  }

  void pack_best(const uint8_t* from, std::byte* to, Team& team) const {
    const Dot dot = plain_ == Dot::pairs && has_quads_ ? choose(from) : plain_;
    if (dot == plain_ || !pack_split(dot, from, to)) {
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

  /// Fills in a panel that is all zeros.
  template <class T>
  void gather(const uint8_t* from, int64_t panel, std::byte* to) const {
    constexpr int64_t kTerms = 4 / sizeof(T);
    const auto [count, all_columns, taps, channels, column_stride, channel_stride] = matrices_;
    from +=
        panel / panels_each_ * all_columns * taps * channels + first_column(panel) * column_stride;
    auto* sums = reinterpret_cast<uint32_t*>(to);
    const int64_t row_size = kTerms * width(panel);
    const int64_t used = columns(panel);
    const uint8_t flip = flip_;
    for (int64_t tap = 0, term = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel, ++term) {
        const uint8_t* source = from + channel * channel_stride + tap;
        T* target = reinterpret_cast<T*>(to) + (1 + term / kTerms) * row_size + term % kTerms;
        for (int64_t column = 0; column < used; ++column) {
          const int weight = (source[column * column_stride] ^ flip ^ 0x80) - 128;
          target[column * kTerms] = static_cast<T>(weight);
          sums[column] += weight;
        }
      }
    }
  }

  PanelDraft draft(Dot dot, const uint8_t* from, int64_t panel) const {
    PanelDraft result(width(panel), steps(dot));
    gather<int8_t>(from, panel, result.data());
    result.split(dot == Dot::octets ? 2 : 1);
    return result;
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
        const PanelDraft sample = draft(dot, from, panel);
        costs[static_cast<int>(dot)] +=
            (dot == Dot::octets ? kOctetsCost : 1) * static_cast<double>(sample.steps()) +
            static_cast<double>(sample.spill_count());
      }
    }
    return static_cast<Dot>(std::ranges::min_element(costs) - costs.begin());
  }

  /// Gives false if the spills are too many.
  bool pack_split(Dot dot, const uint8_t* from, std::byte* to) const {
    int64_t offset = entries_bytes();
    for (int64_t panel = 0; panel < panels(); ++panel) {
      const PanelDraft made = draft(dot, from, panel);
      if (offset + made.bytes() > bytes()) {
        return false;
      }
      reinterpret_cast<PanelEntry*>(to)[panel] = {dot, offset, made.steps(), made.spill_count(),
                                                  offset + made.weight_bytes()};
      made.write(to + offset);
      offset += made.bytes();
    }
    return true;
  }

  ByteMatrices matrices_;
  int64_t lanes_;
  int64_t panel_columns_;
  int64_t panels_each_;
  uint8_t flip_;
  Dot plain_;
  bool has_quads_;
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

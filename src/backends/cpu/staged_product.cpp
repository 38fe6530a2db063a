#include "backends/cpu/staged_product.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "backends/cpu/conv.h"

namespace lamina::cpu {
namespace {

constexpr int64_t kBlockSide = StagedBlock::kSide;

/// The bytes of inputs that stay in the first-level cache beside a panel.
constexpr int64_t kFirstLevelShare = 24 << 10;

int64_t count_steps(const StagedKernels& kernels, const StagedShape& shape) {
  return shape.geometry.taps() * divide_up(shape.depth, kernels.step_terms());
}

double bytes_of_weights(const StagedKernels& kernels, const StagedShape& shape) {
  return static_cast<double>(count_steps(kernels, shape) * kernels.step_bytes()) *
         static_cast<double>(shape.groups * divide_up(shape.columns, kBlockSide));
}

bool leave_cache(const Lowering& lowering, double weight_bytes) {
  return weight_bytes > static_cast<double>(lowering.processor.level2_bytes) / 4;
}

StagedPlan plan_staged(const Lowering& lowering, const StagedKernels& kernels,
                       const StagedShape& shape, unsigned shared_axes) {
  // To copy one step of one row, to store and finish a block, and to fetch a byte of weights.
  constexpr double kStagingCycles = 4;
  constexpr double kBlockCycles = 600;
  constexpr double kFetchCycles = 0.2;
  StagedPlan plan{StagedInputs(kernels, shape, shared_axes)};
  const StagedInputs& inputs = plan.inputs;
  const double weight_bytes = bytes_of_weights(kernels, shape);
  const bool streams = leave_cache(lowering, weight_bytes);
  const int64_t fitting =
      lowering.processor.level2_bytes * 3 / 8 / (inputs.runs() * StagedBlock::kRowBytes);
  if (inputs.halo() > fitting) {
    plan.cycles = std::numeric_limits<double>::infinity();
    return plan;
  }
  // Weights that stay in cache need few rows at a time, but a halo is staged twice.
  const int64_t wanted = streams ? fitting : 8 * std::max(kBlockSide, inputs.halo());
  plan.rows = Pieces(inputs.rows(), std::min(wanted, fitting - inputs.halo()), kBlockSide);

  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double blocks = real(divide_up(inputs.rows(), StagedBlock::kHalf)) *
                        real(shape.groups * divide_up(shape.columns, StagedBlock::kHalf)) / 4;
  const double multiplying =
      blocks * (real(count_steps(kernels, shape)) * kernels.step_cycles + kBlockCycles);
  const double fetching = weight_bytes * real(streams ? plan.rows.count() : 1) * kFetchCycles;
  const double staged_rows = real(inputs.rows()) + real(plan.rows.count()) * real(inputs.halo());
  plan.cycles = std::max(multiplying, fetching) + std::min(multiplying, fetching) / 2 +
                staged_rows * real(shape.groups * inputs.runs()) * kStagingCycles;
  return plan;
}

/// Threads that share a block of rows each stage all of it. Few weights are better shared instead.
StagedPlan shared_plan(const Lowering& lowering, const StagedKernels& kernels,
                       const StagedShape& shape) {
  StagedPlan plan = StagedPlan::choose(lowering, kernels, shape);
  const int64_t rows = plan.inputs.rows();
  const int threads = lowering.builder.threads();
  const double staged_bytes =
      static_cast<double>(rows * plan.inputs.runs() * StagedBlock::kRowBytes);
  // Staging a byte, often from another core's cache, costs about what reading this many weights
  // does.
  constexpr double kWeightBytes = 4;
  if (threads > 1 && bytes_of_weights(kernels, shape) < kWeightBytes * staged_bytes) {
    const int64_t tasks = round_up(plan.rows.count(), threads);
    plan.rows =
        Pieces(rows, std::max(divide_up(rows, tasks), plan.inputs.halo()), StagedBlock::kHalf);
  }
  return plan;
}

/// Gives a row of `kBlockSide` for each term, and reads in the order of memory.
template <class T>
void gather_step(const T* from, std::span<const int64_t> terms, int64_t columns, int64_t stride,
                 T* to) {
  if (stride == 1) {
    for (size_t term = 0; term < terms.size(); ++term) {
      std::copy_n(from + terms[term], columns, to + term * kBlockSide);
    }
    return;
  }
  for (int64_t column = 0; column < columns; ++column, from += stride) {
    for (size_t term = 0; term < terms.size(); ++term) {
      to[term * kBlockSide + column] = from[terms[term]];
    }
  }
}

/// From such rows to the weights of a step.
template <class T>
void group_bytes(const T* from, int64_t terms, int8_t* to, std::span<uint32_t, kBlockSide> sums) {
  constexpr int64_t kHalf = StagedBlock::kHalf;
  std::fill_n(to, StagedBlock::kStepBytes, 0);
  for (int64_t term = 0; term < terms; ++term, from += kBlockSide) {
    int8_t* line = to + term / 4 * StagedBlock::kRowBytes + term % 4;
    for (size_t column = 0; column < kBlockSide; ++column) {
      const int weight = from[column] - (std::is_signed_v<T> ? 0 : 128);
      line[column / kHalf * StagedBlock::kHalfBytes + column % kHalf * 4] =
          static_cast<int8_t>(weight);
      sums[column] += weight;
    }
  }
}

}  // namespace

StagedPlan StagedPlan::choose(const Lowering& lowering, const StagedKernels& kernels,
                              const StagedShape& shape) {
  // Taps that reach beyond the outputs' own extent gain nothing by sharing.
  unsigned candidates = 0;
  for (size_t index = 0; index < shape.geometry.axes.size(); ++index) {
    const WindowAxis& axis = shape.geometry.axes[index];
    const int64_t reach = (axis.kernel - 1) * axis.dilation / axis.stride;
    candidates |= reach > 0 && reach <= axis.output ? 1U << index : 0;
  }
  StagedPlan best = plan_staged(lowering, kernels, shape, 0);
  for (unsigned axes = candidates; axes != 0; axes = (axes - 1) & candidates) {
    const StagedPlan other = plan_staged(lowering, kernels, shape, axes);
    best = other.cycles < best.cycles ? other : best;
  }
  return best;
}

/// The staged inputs follow it.
struct alignas(os::kAlignment) StagedProduct::Scratch {
  std::array<int32_t, kBlockSide * kBlockSide> sums;
  std::array<float, kBlockSide * kBlockSide> spare;
  std::array<int32_t, kBlockSide> start;
  /// The block of rows of the group that they are for, and the first panel that has not been read.
  int64_t staged;
  int64_t unread;
};

StagedProduct::StagedProduct(Lowering& lowering, StepBuilder& step, const StagedKernels& kernels,
                             const StagedShape& shape, const Pixels& input,
                             const StagedWeight& weight)
    : kernels_(&kernels),
      plan_(shared_plan(lowering, kernels, shape)),
      threads_(lowering.builder.threads()),
      groups_(shape.groups),
      depth_(shape.depth),
      columns_(shape.columns),
      panels_(divide_up(columns_, kBlockSide)),
      run_bytes_(plan_.inputs.run_bytes(plan_.rows.size())),
      steps_(plan_.inputs.steps(run_bytes_)),
      streams_(leave_cache(lowering, bytes_of_weights(kernels, shape))),
      input_(input),
      input_bytes_(!kernels.is_real()                  ? 1
                   : lowering.is_narrow(input.address) ? 2
                                                       : 4) {
  if (groups_ == 1) {
    lookahead_ = {lowering.processor,
                  input,
                  input_bytes_,
                  shape.batch * shape.geometry.input_pixels(),
                  lead_of(shape.geometry, 1),
                  plan_.inputs.rows()};
  }
  constexpr double kTaskCycles = 5000;
  constexpr int64_t kTasksEach = 8;
  const int64_t blocks = plan_.rows.count() * groups_;
  const double tasks = std::min<double>(plan_.cycles / kTaskCycles, threads_ * kTasksEach);
  const int64_t ranges = threads_ > 1 ? divide_up(static_cast<int64_t>(tasks) + 1, blocks) : 1;
  panel_ranges_ = Pieces(panels_, divide_up(panels_, ranges));
  step.need_scratch(sizeof(Scratch) + plan_.inputs.runs() * run_bytes_);

  const bool is_real = kernels.is_real();
  const int64_t sum_bytes = is_real ? 0 : groups_ * panels_ * kBlockSide * sizeof(int32_t);
  weights_ = lowering.prepared(
      step, weight.tensor,
      packing_form("staged", {kernels.parts(), groups_, depth_, weight.column_stride}),
      weight_bytes() + sum_bytes, [&](void* to, Team& team) {
        const auto how = is_real                                ? &StagedProduct::pack<float>
                         : weight.tensor.dtype() == DType::int8 ? &StagedProduct::pack<int8_t>
                                                                : &StagedProduct::pack<uint8_t>;
        (this->*how)(weight, static_cast<std::byte*>(to), team);
      });
}

template <class T>
void StagedProduct::pack(const StagedWeight& weight, std::byte* to, Team& team) const {
  constexpr int64_t kTerms = std::is_floating_point_v<T> ? kBlockSide : StagedBlock::kRowBytes;
  const std::vector<int64_t> terms = weight.terms();
  const int64_t tap_steps = divide_up(depth_, kTerms);
  team.parallel(groups_ * panels_, [&](int64_t panel, int /*thread*/) {
    const int64_t first = panel % panels_ * kBlockSide;
    const T* from = static_cast<const T*>(weight.tensor.data()) +
                    panel / panels_ * weight.group_stride + first * weight.column_stride;
    const int64_t columns = std::min(kBlockSide, columns_ - first);
    std::array<T, kTerms * kBlockSide> values{};
    std::array<uint32_t, kBlockSide> sums{};
    for (int64_t step = 0; step < std::ssize(steps_); ++step) {
      const int64_t done = step % tap_steps * kTerms;
      const int64_t count = std::min(kTerms, depth_ - done);
      gather_step(from, std::span(terms).subspan(step / tap_steps * depth_ + done, count), columns,
                  weight.column_stride, values.data());
      std::byte* packed = to + panel * panel_bytes() + step * kernels_->step_bytes();
      if constexpr (std::is_floating_point_v<T>) {
        kernels_->pair_rows({values.data(), kBlockSide, count, kBlockSide}, packed);
      } else {
        group_bytes(values.data(), count, reinterpret_cast<int8_t*>(packed), sums);
      }
    }
    if constexpr (std::is_integral_v<T>) {
      std::memcpy(to + weight_bytes() + panel * sizeof(sums), sums.data(), sizeof(sums));
    }
  });
}

void StagedProduct::operator()(const Frame& frame, int zero,
                               FunctionRef<void(const Result&)> finish) const {
  for (int thread = 0; thread < threads_; ++thread) {
    frame.scratch<Scratch>(thread)->staged = -1;
    frame.scratch<Scratch>(thread)->unread = 0;
  }
  frame.team.parallel(plan_.rows.count() * groups_ * panel_ranges_.count(),
                      [&](int64_t task, int thread) {
                        run_task(frame, task, *frame.scratch<Scratch>(thread), zero, finish);
                      });
}

void StagedProduct::run_task(const Frame& frame, int64_t task, Scratch& scratch, int zero,
                             FunctionRef<void(const Result&)> finish) const {
  const int64_t staged = task / panel_ranges_.count();
  const int64_t group = staged % groups_;
  const Range rows = plan_.rows[staged / groups_];
  const Range panels = panel_ranges_[task % panel_ranges_.count()];
  const int64_t stride = input_.stride * input_bytes_;
  const auto* pixels = frame.at<const std::byte>(input_.address);
  auto* inputs = reinterpret_cast<std::byte*>(&scratch + 1);
  if (std::exchange(scratch.staged, staged) != staged) {
    const bool is_float = input_bytes_ == sizeof(float);
    plan_.inputs.stage({pixels + group * depth_ * input_bytes_, stride,
                        is_float ? kernels_->stage_floats : kernels_->stage_bytes,
                        is_float ? depth_ : depth_ * input_bytes_, zero},
                       rows, run_bytes_, inputs);
  }

  // A block is finished while the next is multiplied.
  Result last{.spare = scratch.spare.data()};
  const auto finish_last = [&] {
    Result part = last;
    plan_.inputs.for_each_output(last.rows, [&](int64_t offset, Range outputs) {
      part.sums = &scratch.sums[offset * kBlockSide];
      part.rows = outputs;
      finish(part);
    });
  };
  const auto finish_nothing = [] {};
  FunctionRef<void()> meanwhile = finish_nothing;

  const auto* weights = frame.at<const std::byte>(weights_);
  const auto* column_sums = reinterpret_cast<const uint32_t*>(weights + weight_bytes());
  const int64_t blocks = divide_up(rows.count, kBlockSide);
  const int64_t weight_lines = divide_up(kernels_->step_bytes() / StagedBlock::kRowBytes, blocks);
  const std::span<const std::byte> next_inputs = lookahead_.after(frame, rows);
  const int64_t input_share = std::ssize(next_inputs) / panels_;
  const int64_t input_lines =
      divide_up(input_share, blocks * std::ssize(steps_) * StagedBlock::kRowBytes);
  StagedBlock block{.steps = steps_,
                    .part_stride = run_bytes_,
                    .start = zero != 0 ? scratch.start.data() : nullptr,
                    .sums = scratch.sums.data(),
                    .stride = kBlockSide * sizeof(int32_t),
                    .streams_inputs = plan_.inputs.runs() * run_bytes_ > kFirstLevelShare};
  const StagedScope scope(*kernels_);
  for (int64_t own = panels.first; own < panels.end(); ++own) {
    const int64_t panel = group * panels_ + own;
    for (int64_t column = 0; zero != 0 && column < kBlockSide; ++column) {
      scratch.start[column] =
          static_cast<int32_t>(column_sums[panel * kBlockSide + column] * -zero);
    }
    block.weights = weights + panel * panel_bytes();
    block.columns = std::min(kBlockSide, columns_ - own * kBlockSide);
    // The blocks share the work of fetching the next panel or, if that is in cache, the next
    // inputs.
    const bool fetches_weights = streams_ || panel >= scratch.unread;
    block.prefetch = fetches_weights ? weights + (panel + 1) % (groups_ * panels_) * panel_bytes()
                                     : next_inputs.data() + own * input_share;
    block.prefetch_lines = fetches_weights ? weight_lines : input_lines;
    scratch.unread = std::max(scratch.unread, panel + 1);
    const bool is_last = own + 1 == panels_;
    for (int64_t row = 0; row < rows.count; row += kBlockSide) {
      block.inputs = inputs + row * StagedBlock::kRowBytes;
      block.rows = std::min(kBlockSide, rows.count - row);
      kernels_->multiply(block, meanwhile);
      block.prefetch += std::ssize(steps_) * block.prefetch_lines * StagedBlock::kRowBytes;
      meanwhile = finish_last;
      last.rows = {rows.first + row, block.rows};
      last.columns = {group * columns_ + own * kBlockSide, block.columns};
      last.rows_ahead = is_last ? rows.count : 0;
      last.columns_ahead = is_last ? -own * kBlockSide : kBlockSide;
    }
  }
  meanwhile();
}

}  // namespace lamina::cpu

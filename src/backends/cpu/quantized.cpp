// The families and fusions for quantised models, and pooling of bytes.

#include "backends/cpu/quantized.h"

#include "backends/cpu/family.h"
#include "backends/cpu/quantized_windows.h"
#include "ops/pool.h"
#include "passes/quantized.h"

namespace lamina::cpu {
namespace {

/// A MaxPool of bytes, under a type that leads it to this area's kernel.
class BytePool final : public Operator {
 public:
  explicit BytePool(Pool plain) : pool(std::move(plain)) {}

  std::vector<TensorType> infer(const Arguments& inputs) const override {
    return pool.infer(inputs);
  }
  void run(const Arguments& inputs, const Arguments& outputs) const override {
    pool.run(inputs, outputs);
  }
  double flops(const Arguments& inputs, const Arguments& outputs) const override {
    return pool.flops(inputs, outputs);
  }

  Pool pool;
};

void claim_byte_pools(Graph& graph, const PassContext& context) {
  for (Node& node : graph.nodes) {
    const auto* pool = operator_as<Pool>(node);
    if (pool != nullptr && pool->kind == Pool::Kind::maximum && node.outputs[0] != kNoValue &&
        node.writes().size() == 1 && is_byte(context.facts[node.inputs[0]].dtype)) {
      node.op = std::make_shared<BytePool>(*pool);
    }
  }
}

bool takes_byte_pool(const Node& node, const Facts& facts) {
  // The kernel visits each tap, padding too, and no weight bounds their number.
  constexpr int64_t kMostTaps = 1 << 16;
  const Geometry geometry =
      operator_as<BytePool>(node)->pool.geometry(ArgumentList(facts, node.inputs));
  const auto is_short = [](const WindowAxis& axis) { return axis.kernel <= kMostTaps; };
  return facts[node.inputs[0]].size() > 0 && std::ranges::all_of(geometry.axes, is_short) &&
         geometry.taps() <= kMostTaps;
}

void lower_byte_pool(Lowering& lowering, const Node& node) {
  StepBuilder step = lowering.start(node);
  const Geometry geometry = operator_as<BytePool>(node)->pool.geometry(lowering.arguments(node));
  const ByteWindows windows(lowering, step, node.inputs[0], geometry);
  const Pixels output = lowering.write_pixels(step, node.outputs[0]);
  const Pieces tasks(windows.rows(),
                     4 * kTaskValues / windows.channels() / window_weight(windows.taps()));
  const auto pool = quantized_kernels(lowering.kernels.isa).max_pool;
  step.need_scratch(windows.table_bytes());
  step.finish("quantized_max_pool", [=](const Frame& frame) {
    frame.team.parallel(tasks.count(), [&](int64_t task, int thread) {
      uint8_t* to = frame.at<uint8_t>(output.address) + tasks[task].first * output.stride;
      windows.visit(frame, thread, tasks[task], [&](int64_t row, const ByteWindow& window) {
        pool(window, to + row * output.stride, output.stride);
      });
    });
  });
}

template <bool kGivesFloats>
bool is_quantized_product(const Node& node) {
  const auto* product = operator_as<QuantizedProduct>(node);
  return product != nullptr && (product->result == DType::float32) == kGivesFloats;
}

}  // namespace

Parameter::Parameter(Lowering& lowering, StepBuilder& step, ValueId id) {
  if (id != kNoValue) {
    address_ = step.read(id, lowering.builder.dense(id));
    dtype_ = lowering.fact(id).dtype;
    size_ = static_cast<int64_t>(size_of(dtype_));
    varies_ = lowering.fact(id).size() > 1;
  }
}

Area quantized_area() {
  return {
      .families =
          {
              {is_quantized_product<true>, takes_quantized_product, lower_quantized_product, true},
              {is_quantized_product<false>, takes_quantized_product, lower_quantized_product},
              {is_one_of<LinearConversion>, takes_linear_conversion, lower_linear_conversion},
              {is_one_of<DynamicQuantizeLinear>, takes_all, lower_dynamic_quantize},
              {is_one_of<QuantizedChain>, takes_all, lower_quantized_chain},
              {is_one_of<BytePool>, takes_byte_pool, lower_byte_pool},
          },
      .before_epilogues = {{"join_quantized_products", join_quantized_products},
                           {"keep_quantized", keep_quantized},
                           {"claim_byte_pools", claim_byte_pools}},
      .after_epilogues = {{"fuse_quantization", fuse_quantization}},
  };
}

}  // namespace lamina::cpu

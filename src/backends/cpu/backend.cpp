#include "backends/cpu/backend.h"

#include <algorithm>

#include "backends/cpu/conv.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/lowering.h"
#include "ops/conv.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/view.h"

namespace lamina::cpu {
namespace {

template <class... Operators>
bool is_one_of(const Node& node) {
  return ((operator_as<Operators>(node) != nullptr) || ...);
}

bool takes_all(const Node& /*node*/, const Facts& /*facts*/) {
  return true;
}

struct Family {
  bool (*includes)(const Node&);
  bool (*takes)(const Node&, const Facts&);
  void (*lower)(Lowering&, const Node&);
  /// Whether its kernels apply an epilogue to what they compute.
  bool is_producer = false;
};

constexpr std::array kFamilies = {
    Family{is_one_of<Conv>, takes_conv, lower_conv, true},
    Family{is_one_of<Load>, takes_all, lower_elementwise},
    Family{is_one_of<ViewOperator>, takes_all, lower_view},
    Family{is_one_of<MatMul, Gemm>, is_plain_float, lower_matmul, true},
    Family{is_one_of<InstanceNormalization, LayerNormalization>, takes_normalization,
           lower_normalization, true},
    Family{is_one_of<Pool>, takes_pool, lower_pool},
    Family{is_one_of<Reduce>, takes_reduce, lower_reduce},
    Family{is_one_of<Softmax>, is_plain_float, lower_softmax},
    Family{is_one_of<Resize>, takes_resize, lower_resize},
    Family{is_one_of<Concat>, takes_all, lower_concat},
    Family{is_one_of<Pad>, takes_pad, lower_pad},
    Family{is_one_of<CopyOperator>, takes_all, lower_rearrangement},
};

const Family* family_of(const Node& node) {
  const auto found =
      std::ranges::find_if(kFamilies, [&](const Family& family) { return family.includes(node); });
  return found != kFamilies.end() ? &*found : nullptr;
}

/// A producer's own work takes up to five operands, and an activation's expansion a few registers.
constexpr EpilogueLimits kEpilogueLimits{.instructions = Routine::kMostRegisters / 2,
                                         .operands = Routine::kMostOperands - 5,
                                         .is_producer = [](const Node& node) {
                                           const Family* family = family_of(node);
                                           return family != nullptr && family->is_producer;
                                         }};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Isa isa) : processor_{make_kernels(isa), os::level2_cache_bytes()} {}

  std::string_view name() const override { return "cpu"; }

  bool supports(const Graph& graph, const Node& node, const Facts& facts) const override {
    if (const Family* family = family_of(node)) {
      return family->takes(node, facts);
    }
    return node.inputs.size() <= kEpilogueLimits.operands && is_expressible(graph, node, facts);
  }

  std::vector<Pass> passes(bool fuse) const override {
    std::vector<Pass> list{{"express_elementwise", express_elementwise}};
    if (fuse) {
      list.push_back({"absorb_pads", absorb_pads});
      list.push_back({"fuse_epilogues", [](Graph& graph, const PassContext& context) {
                        fuse_epilogues(graph, context, kEpilogueLimits);
                      }});
      list.push_back({"name_activations", name_activations});
    }
    return list;
  }

  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override {
    Lowering lowering(builder, processor_, weights_, partition);
    const Uses uses(builder.graph());
    while (!partition.empty()) {
      const auto band = builder.may_fuse() ? find_band(lowering, uses, partition) : std::nullopt;
      if (band) {
        lower_band(lowering, *band);
      } else {
        family_of(*partition[0])->lower(lowering, *partition[0]);
      }
      partition = partition.subspan(band ? band->nodes().size() : 1);
    }
  }

  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override {
    return Copy(processor_.kernels, type, from, to);
  }

 private:
  Processor processor_;
  mutable WeightCache weights_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Isa isa) {
  return std::make_shared<const CpuBackend>(isa);
}

}  // namespace lamina::cpu

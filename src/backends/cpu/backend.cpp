#include "backends/cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <typeinfo>

#include "backends/cpu/ceilings.h"
#include "backends/cpu/conv.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/deform.h"
#include "backends/cpu/family.h"
#include "backends/cpu/image.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/roi_align.h"
#include "backends/cpu/suppression.h"
#include "backends/cpu/typed.h"
#include "backends/cpu/unpool.h"
#include "lamina/error.h"
#include "ops/conv.h"
#include "ops/pool.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/suppression.h"
#include "ops/view.h"
#include "passes/collect_sizes.h"
#include "passes/tails.h"
#include "passes/typed.h"

namespace lamina::cpu {
namespace {

Area basic_area() {
  return {{
      Family{is_one_of<Conv>, takes_conv, lower_conv, true},
      Family{is_one_of<Load>, takes_all, lower_elementwise},
      Family{is_one_of<ViewOperator>, takes_all, lower_view},

      Family{is_one_of<Pool>, takes_pool, lower_pool},
      Family{is_one_of<Reduce>, takes_reduce, lower_reduce},

      unpool_family(),
      roi_align_family(),
      Family{is_one_of<Resize>, takes_resize, lower_resize},
      Family{is_one_of<Concat>, takes_all, lower_concat},
      Family{is_one_of<Pad>, takes_pad, lower_pad},
      Family{is_one_of<CopyOperator>, takes_all, lower_rearrangement},
  }};
}

/// All areas as one.
const Area& everything() {
  static const Area all = [] {
    Area joined;
    const auto append = [](auto& to, const auto& from) {
      to.insert(to.end(), from.begin(), from.end());
    };
    for (const Area& area : {basic_area(), deformable_area(), image_area(), quantized_area(),
                             recurrent_area(), transformer_area(), typed_area()}) {
      append(joined.families, area.families);
      append(joined.before_epilogues, area.before_epilogues);
      append(joined.after_epilogues, area.after_epilogues);
    }
    return joined;
  }();
  return all;
}

/// Asking each family in turn takes a microsecond, so the answer for each class of operator is kept
/// as a guess for the next node: the address of the class's type, with the family's number below
/// it.
const Family* family_of(const Node& node) {
  static std::array<std::atomic<std::uint64_t>, 1021> guesses;
  const std::vector<Family>& families = everything().families;
  const Operator& op = *node.op;
  const auto type = reinterpret_cast<std::uintptr_t>(&typeid(op));
  std::atomic<std::uint64_t>& slot = guesses[type / sizeof(void*) % guesses.size()];
  const std::uint64_t guess = slot.load(std::memory_order_relaxed);
  if (guess >> 8 == type && families[guess & 0xFF].includes(node)) {
    return &families[guess & 0xFF];
  }
  const auto found =
      std::ranges::find_if(families, [&](const Family& family) { return family.includes(node); });
  if (found == families.end()) {
    return nullptr;
  }
  slot.store(type << 8 | (found - families.begin()), std::memory_order_relaxed);
  return &*found;
}

/// A producer's own work takes up to five operands, and an activation's expansion a few registers.
constexpr EpilogueLimits kEpilogueLimits{.instructions = Routine::kMostRegisters / 2,
                                         .operands = Routine::kMostOperands - 5,
                                         .is_producer = [](const Node& node) {
                                           const Family* family = family_of(node);
                                           return family != nullptr && family->is_producer;
                                         }};

template <auto kRewrite>
void within_limits(Graph& graph, const PassContext& context) {
  kRewrite(graph, context, kEpilogueLimits);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(Isa isa, const StagedKernels* bfloat16)
      : processor_{make_kernels(isa), os::level2_cache_bytes(), bfloat16} {}

  std::string_view name() const override { return "cpu"; }

  bool supports(const Graph& graph, const Node& node, const Facts& facts) const override {
    const Family* family = family_of(node);
    if ((family != nullptr && family->takes(node, facts)) ||
        (node.inputs.size() <= kEpilogueLimits.operands && is_expressible(graph, node, facts))) {
      return true;
    }
    const std::optional<LoneNode> wide = widened_alone(graph, node, facts);
    return wide && supports(wide->graph, wide->graph.nodes[0], wide->facts);
  }

  std::vector<Pass> passes(bool fuse) const override {
    const auto widen = [this, fuse](Graph& graph, const PassContext& context) {
      widen_halves(graph, context, fuse, [this](const Tensor& constant) {
        return widened_constant(processor_.kernels.isa, weights_, constant);
      });
    };
    std::vector<Pass> list{{"widen_halves", widen},
                           {"expand_einsum", expand_einsum},
                           {"expand_reductions", expand_reductions}};
    const Pass express{"express_elementwise", express_elementwise};
    if (!fuse) {
      list.push_back(express);
      return list;
    }
    list.push_back({"collect_sizes", collect_sizes});
    std::ranges::copy(everything().before_epilogues, std::back_inserter(list));
    list.push_back({"absorb_pads", absorb_pads});
    list.push_back({"outline_sizes", within_limits<outline_sizes>});
    list.push_back(express);
    list.push_back({"express_choices", express_choices});
    list.push_back({"fuse_epilogues", within_limits<fuse_epilogues>});
    list.push_back({"fuse_across_views", within_limits<fuse_across_views>});
    list.push_back({"name_activations", name_activations});
    std::ranges::copy(everything().after_epilogues, std::back_inserter(list));
    return list;
  }

  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override {
    Lowering lowering(builder, processor_, weights_, partition);
    while (!partition.empty()) {
      const auto band =
          builder.may_fuse() ? find_band(lowering, builder.uses(), partition) : std::nullopt;
      const bool is_activated = builder.may_fuse() && is_activated_conv(lowering, partition);
      const auto nodes = partition.first(band ? band->nodes().size() : is_activated ? 2 : 1);
      lowering.add_or_repeat(nodes, [&] {
        if (band) {
          lower_band(lowering, *band);
        } else if (is_activated) {
          lower_activated_conv(lowering, *nodes[0], *nodes[1]);
        } else {
          family_of(*nodes[0])->lower(lowering, *nodes[0]);
        }
      });
      partition = partition.subspan(nodes.size());
    }
  }

  OperatorPointer eager_kernel(const Node& node) const override {
    return is_one_of<NonMaxSuppression>(node) ? tuned_suppression(node, processor_.kernels.isa)
                                              : nullptr;
  }

  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override {
    return Copy(processor_.kernels, type, from, to);
  }

  bool takes_epilogue(const Node& node) const override { return kEpilogueLimits.is_producer(node); }

  std::optional<Ceilings> ceilings(int threads) const override {
    return measured_ceilings(processor_.kernels.isa, threads);
  }

 private:
  Processor processor_;
  mutable WeightCache weights_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Isa isa, bool in_bfloat16) {
  const StagedKernels* bfloat16 = in_bfloat16 ? staged_kernels(isa, Term::bfloat16) : nullptr;
  if (in_bfloat16 && bfloat16 == nullptr) {
    throw Unsupported(
        "precision \"bf16\" needs AVX-512 BF16 or AMX, which this processor lacks or LAMINA_ISA "
        "rules out; use \"f32\"");
  }
  return std::make_shared<const CpuBackend>(isa, bfloat16);
}

}  // namespace lamina::cpu

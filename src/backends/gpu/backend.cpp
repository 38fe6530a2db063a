#include "backends/gpu/backend.h"

#include <algorithm>

#include "backends/gpu/ceilings.h"
#include "backends/gpu/execution.h"
#include "backends/gpu/lowerings/families.h"
#include "backends/gpu/wide_values.h"
#include "base/elements.h"
#include "base/strided.h"
#include "ops/sequence.h"
#include "passes/collect_sizes.h"
#include "passes/tails.h"
#include "passes/transformer.h"
#include "passes/typed.h"

namespace lamina::gpu {
namespace {

/// A kernel has a stride for each axis of each tensor among its parameters, and those are limited.
constexpr int64_t kMostAxes = 8;

const Family* family_of(const Node& node) {
  static const std::vector<Family> all = [] {
    std::vector<Family> joined;
    for (const auto list : {convolution_families, deform_families, elementwise_families,
                            fold_families, image_families, matmul_families, movement_families,
                            pool_families, resize_families, selection_families}) {
      std::ranges::copy(list(), std::back_inserter(joined));
    }
    return joined;
  }();
  const auto found =
      std::ranges::find_if(all, [&](const Family& family) { return family.includes(node); });
  return found != all.end() ? &*found : nullptr;
}

constexpr EpilogueLimits kEpilogueLimits{
    .instructions = 32, .operands = 8, .is_producer = [](const Node& node) {
      const Family* family = family_of(node);
      return family != nullptr && family->is_producer;
    }};

template <auto kRewrite>
void within_limits(Graph& graph, const PassContext& context) {
  kRewrite(graph, context, kEpilogueLimits);
}

const Texture& texture_of(const Tensor& tensor) {
  return dynamic_cast<const RemoteTexture&>(*Remote::of(tensor)).texture;
}

class GpuBackend final : public Backend, private Accelerator {
 public:
  explicit GpuBackend(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  std::string_view name() const override { return gpu_->settings.name; }
  const Accelerator* accelerator() const override { return this; }

  bool supports(const Graph& graph, const Node& node, const Facts& facts) const override {
    const auto fits = [&](ValueId id) {
      return !is_container(facts[id].dtype) && facts[id].rank() <= kMostAxes &&
             facts[id].size() <= Gpu::kMostElements;
    };
    if (!std::ranges::all_of(node.reads(), fits) || !std::ranges::all_of(node.writes(), fits)) {
      return false;
    }
    const Family* family = family_of(node);
    if ((family != nullptr && family->takes(node, facts)) ||
        (node.inputs.size() <= kEpilogueLimits.operands && is_expressible(graph, node, facts))) {
      return true;
    }
    const auto is_brain_float = [&](ValueId id) { return facts[id].dtype == DType::bfloat16; };
    const std::optional<LoneNode> wide = widened_alone(graph, node, facts);
    return wide && std::ranges::none_of(node.reads(), is_brain_float) &&
           supports(wide->graph, wide->graph.nodes[0], wide->facts);
  }

  std::vector<Pass> passes(bool fuse) const override {
    const auto widen = [this, fuse](Graph& graph, const PassContext& context) {
      widen_halves(graph, context, fuse, [this](const Tensor& half) { return widened(half); });
    };
    const Pass express{"express_elementwise", express_elementwise};
    const Pass mark{"mark_wide_values", mark_wide_values};
    if (!fuse) {
      return {{"widen_halves", widen}, express, mark};
    }
    return {{"widen_halves", widen},
            {"collect_sizes", collect_sizes},
            {"skip_identities", skip_identities},
            {"fuse_normalizations", fuse_normalizations},
            {"absorb_pads", absorb_pads},
            {"outline_sizes", within_limits<outline_sizes>},
            express,
            {"express_choices", express_choices},
            {"fuse_epilogues", within_limits<fuse_epilogues>},
            {"fuse_across_views", within_limits<fuse_across_views>},
            mark};
  }

  void compile(std::span<const Node* const> partition, PlanBuilder& builder) const override {
    Lowering lowering(builder, *gpu_, weights_, partition);
    for (const Node* node : partition) {
      lowering.add_or_repeat(*node, [&] { family_of(*node)->lower(lowering, *node); });
    }
  }

  Kernel copy(const TensorType& type, const Placement& from, const Placement& to) const override {
    return [=](const Frame& frame) {
      copy_strided(type.shape, size_of(type.dtype), frame.at<void>(from.address), from.strides,
                   frame.at<void>(to.address), to.strides);
    };
  }

  bool takes_epilogue(const Node& node) const override { return kEpilogueLimits.is_producer(node); }

  std::optional<Ceilings> ceilings(int /*threads*/) const override {
    return measure_ceilings(*gpu_);
  }

  void write_foreign(const Tensor& from, const Foreign& to) const {
    const std::shared_ptr<Memory> memory = on_device(from, "the output");
    gpu_->perform([&](Queue& queue) { to.copy_from(*gpu_, queue, *memory); }, !to.stream);
  }

 private:
  std::shared_ptr<Memory> on_device(const Tensor& tensor, std::string_view name) const {
    const Resident* resident = Resident::of(tensor);
    return resident != nullptr && holds(tensor)
               ? resident->memory
               : gpu_->upload(on_host(tensor).data(), static_cast<int64_t>(tensor.bytes()), name);
  }

  std::string device_name() const override {
    const DeviceInfo& info = gpu_->device->info();
    return info.is_software ? info.name + " (software)" : info.name;
  }

  DType real_type() const override { return gpu_->settings.real_type; }

  std::unique_ptr<DeviceContext> make_context() const override {
    return std::make_unique<Execution>(gpu_);
  }

  void add_download(ValueId id, Address to, PlanBuilder& builder) const override {
    Lowering(builder, *gpu_, weights_, {}).download(id, to);
  }

  bool holds(const Tensor& tensor) const override {
    const Resident* resident = Resident::of(tensor);
    const Foreign* foreign = Foreign::of(tensor);
    return (resident != nullptr && resident->gpu->device == gpu_->device) ||
           (foreign != nullptr && foreign->device == gpu_->device);
  }

  Tensor mirror(const Tensor& tensor) const override {
    const auto bytes = static_cast<int64_t>(tensor.bytes());
    if (tensor.place() != Place::host || bytes == 0 || 2 * bytes > gpu_->limits.buffer_bytes) {
      return tensor;
    }
    auto resident = std::make_shared<Resident>(gpu_, gpu_->buffer_bytes(bytes, {}));
    resident->mirrored = tensor;
    gpu_->perform([&](Queue& queue) { queue.upload(tensor.data(), *resident->memory, bytes); },
                  false);
    return Remote::tensor(tensor.dtype(), tensor.shape(), std::move(resident));
  }

  Tensor read_texture(const Tensor& texture) const override {
    auto resident = std::make_shared<Resident>(
        gpu_, gpu_->buffer_bytes(static_cast<int64_t>(texture.bytes()), "the texture"));
    gpu_->perform([&](Queue& queue) { queue.read_texture(texture_of(texture), *resident->memory); },
                  false);
    return Remote::tensor(texture.dtype(), texture.shape(), std::move(resident));
  }

  void write_texture(const Tensor& pixels, const Tensor& texture) const override {
    const std::shared_ptr<Memory> memory = on_device(pixels, "the texture");
    gpu_->perform([&](Queue& queue) { queue.write_texture(*memory, texture_of(texture)); }, false);
  }

  Tensor make_texture(const Shape& shape) const override {
    if (shape[0] != 1) {
      throw InvalidInput("a texture holds one image, so the batch must be one");
    }
    const Device::Turn turn(*gpu_->device);
    std::shared_ptr<const Texture> texture = gpu_->device->make_texture(shape[2], shape[1]);
    return Remote::tensor(DType::uint8, shape, std::make_shared<RemoteTexture>(*texture, texture));
  }

  void wait() const override {
    gpu_->perform([](Queue& /*queue*/) {}, true);
  }

  /// All programs get the same tensor, and so share its form on the device.
  Tensor widened(const Tensor& half) const {
    const std::lock_guard lock(widened_mutex_);
    auto& entry = widened_[{half.data(), half.shape()}];
    if (!entry.second) {
      // It is kept only once it is filled, which may run out of memory.
      const Tensor wide(DType::float32, half.shape());
      store(to_doubles(half), wide);
      entry = {half, wide};
    }
    return entry.second;
  }

  std::shared_ptr<Gpu> gpu_;
  mutable Weights weights_;
  mutable std::mutex widened_mutex_;
  mutable std::map<std::pair<const void*, Shape>, std::pair<Tensor, Tensor>> widened_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(std::shared_ptr<Device> device, Settings settings) {
  return std::make_shared<const GpuBackend>(
      std::make_shared<Gpu>(std::move(device), std::move(settings)));
}

void write_foreign(const Backend& backend, const Tensor& from, const Foreign& to) {
  dynamic_cast<const GpuBackend&>(backend).write_foreign(from, to);
}

}  // namespace lamina::gpu

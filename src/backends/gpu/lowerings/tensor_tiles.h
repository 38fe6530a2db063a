// The tiles of tensor_tile.kernel, which runs products on CUDA's tensor cores.
#pragma once

#include "backends/gpu/lowerings/product.h"

namespace lamina::gpu {

/// Those that the device and the session's precision allow, with the best guess for this size of
/// product first. Empty if there are none.
std::vector<std::string_view> tensor_tiles(const Gpu& gpu, const Product& product);

/// Gives a call that has the weights "b" and its results all that tensor_tile.kernel and
/// tensor_results.kernel need, and the product's extents. How the rows are filled is left open.
void use_tensor_tile(Lowering& lowering, Call& call, const Product& product, std::string_view name);

/// Whether tensor_product.kernel can copy the factors of this call of product.kernel as they are.
bool has_tensor_factors(const Gpu& gpu, const Call& call);

Call as_tensor_product(Lowering& lowering, Call call, const Product& product,
                       std::string_view name);

/// For remembering a tile: the best one follows the product's size, in classes that are four times
/// apart.
std::string tensor_layer(const Product& product);

}  // namespace lamina::gpu

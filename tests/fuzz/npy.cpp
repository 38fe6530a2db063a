// Any bytes are refused by name, or give an array that survives being written and read again.

#include "npy.h"

#include <cstdlib>
#include <cstring>

#include "lamina/error.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace lamina;
  const std::string_view bytes(data, size);
  Tensor tensor;
  try {
    tensor = cli::is_npy(bytes) ? cli::decode_npy(bytes) : Tensor::from_proto(data, size);
  } catch (const InvalidInput&) {
    return 0;
  }
  const Tensor again = cli::decode_npy(cli::encode_npy(tensor));
  if (again.shape() != tensor.shape() ||
      (tensor.dtype() != DType::bfloat16 &&
       std::memcmp(again.data(), tensor.data(), tensor.bytes()) != 0)) {
    std::abort();
  }
  return 0;
}

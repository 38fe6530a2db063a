// Any bytes are refused by name, or load, plan and run, at two sizes.

#include <algorithm>
#include <cstdlib>
#include <random>

#include "base/elements.h"
#include "base/shape.h"
#include "fuzz/message_mutator.h"
#include "lamina/lamina.h"

namespace lamina::fuzz {
namespace {

constexpr int64_t kTensorBytes = 1 << 20;

/// Small numbers, which serve as values, sizes, axes and indices alike.
Tensor made_up(const ValueInfo& input, int64_t open_size, std::minstd_rand& random) {
  Shape shape;
  for (const Dimension& axis : input.shape.value_or(std::vector<Dimension>(2))) {
    shape.push_back(axis.size.value_or(open_size));
  }
  check_shape(shape);
  if (element_count(shape) > kTensorBytes / 8) {
    throw InvalidInput("too large to try");
  }
  const Tensor tensor(input.dtype, shape);
  std::vector<double> values(tensor.size());
  std::ranges::generate(values, [&] {
    return is_floating(input.dtype) ? static_cast<double>(random() % 64) / 8 - 3 : random() % 3;
  });
  store(values, tensor);
  return input.sequence ? Tensor::sequence({tensor, tensor}) : tensor;
}

/// An error of no particular kind is a fault of Lamina's, and is left to end the program.
template <class Work>
void allowing_refusal(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (typeid(error) == typeid(Error)) {
      throw;
    }
  }
}

void load_and_run(std::string_view file) {
  const size_t choice = std::hash<std::string_view>()(file);
  Options options{.backend = choice % 4 == 0 ? "reference" : "cpu",
                  .threads = choice % 8 == 1 ? 2 : 1,
                  .fuse = choice % 8 != 2,
                  .warn = [](std::string_view) {},
                  .seed = 1};
  options.limits = {kTensorBytes, 64 * kTensorBytes, 2000, 100};
  options.interrupt = [] { return true; };
  const Session session = Session::from_bytes(file.data(), file.size(), options);
  session.info();
  std::minstd_rand random(choice);
  const auto is_open = [](const ValueInfo& input) {
    return !input.shape ||
           !std::ranges::all_of(*input.shape, [](auto& axis) { return axis.size.has_value(); });
  };
  for (const int64_t size : {int64_t{4}, static_cast<int64_t>(choice / 8 % 10)}) {
    allowing_refusal([&] {
      Feeds feeds;
      for (const ValueInfo& input : session.inputs()) {
        feeds.add(input.name, made_up(input, size, random));
      }
      session.run(feeds);
    });
    if (std::ranges::none_of(session.inputs(), is_open)) {
      break;
    }
  }
}

}  // namespace
}  // namespace lamina::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  lamina::fuzz::allowing_refusal([&] { lamina::fuzz::load_and_run({data, size}); });
  return 0;
}

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

/// Most changes of plain bytes only break the encoding, so most are made field by field.
extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  const std::string changed = seed % 8 != 0 ? lamina::fuzz::mutate_message({data, size}, seed) : "";
  if (changed.empty() || changed.size() > room) {
    return LLVMFuzzerMutate(data, size, room);
  }
  std::ranges::copy(changed, data);
  return changed.size();
}
// NOLINTEND(readability-identifier-naming)

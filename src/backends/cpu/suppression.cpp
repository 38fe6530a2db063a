// Candidates come off a heap, which sorts no further than the last box that is needed, and each is
// tested against a vector of chosen boxes at a time.
#include "backends/cpu/suppression.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/overlap.h"
#include "base/watch.h"

namespace lamina::cpu {
namespace {

class TunedSuppression final : public NonMaxSuppression {
 public:
  TunedSuppression(const Node& node, Isa isa)
      : NonMaxSuppression(node), overlaps_(overlap_test_for(isa)) {}

 private:
  static constexpr int64_t kLastIndex = std::numeric_limits<std::uint32_t>::max();

  /// A score above an index, larger for the better box, so that the heap compares without branches.
  static int64_t key_of(float score, int64_t index) {
    // Both zeros get the same rank.
    const int64_t magnitude = std::bit_cast<std::int32_t>(std::abs(score));
    return (score < 0 ? -magnitude : magnitude) << 32 | (kLastIndex - index);
  }

  std::vector<int64_t> choose(std::span<const DetectedBox> boxes, std::span<const float> scores,
                              const Limits& limits) const override {
    if (std::ssize(scores) > kLastIndex) {
      return NonMaxSuppression::choose(boxes, scores, limits);
    }
    std::vector<int64_t> heap;
    for (int64_t index = 0; index < std::ssize(scores); ++index) {
      if (limits.admits(scores[index])) {
        heap.push_back(key_of(scores[index], index));
      }
    }
    std::make_heap(heap.begin(), heap.end());

    std::vector<int64_t> chosen;
    std::vector<BoxBlock> blocks;
    for (; !heap.empty() && std::ssize(chosen) < limits.boxes; heap.pop_back()) {
      std::pop_heap(heap.begin(), heap.end());
      const int64_t index = kLastIndex - (heap.back() & kLastIndex);
      const DetectedBox& box = boxes[index];
      note_work(std::ssize(blocks) + 1);
      if (overlaps_(box, blocks, limits.overlap)) {
        continue;
      }
      const size_t place = chosen.size() % BoxBlock::kBoxes;
      BoxBlock& block = place == 0 ? blocks.emplace_back() : blocks.back();
      block.top[place] = box.top;
      block.left[place] = box.left;
      block.bottom[place] = box.bottom;
      block.right[place] = box.right;
      block.area[place] = box.area;
      chosen.push_back(index);
    }
    return chosen;
  }

  OverlapTest overlaps_;
};

}  // namespace

OperatorPointer tuned_suppression(const Node& node, Isa isa) {
  return make<TunedSuppression>(node, isa);
}

}  // namespace lamina::cpu

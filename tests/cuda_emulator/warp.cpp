#include "cuda_emulator/warp.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include "cuda_emulator/memory.h"

namespace emulator {
namespace {

/// Lanes 8m to 8m + 7 name the rows of matrix m. A lane gets two neighbours in row lane / 4.
void load_four_matrices(const Warp& warp, std::span<char> shared, bool transposes) {
  for (int matrix = 0; matrix < 4; ++matrix) {
    std::uint16_t cells[8][8];
    unsigned banks = 0;
    for (int row = 0; row < 8; ++row) {
      const unsigned address = warp[8 * matrix + row]->address;
      std::memcpy(cells[row], shared_bytes_at(shared, address, 16), 16);
      banks |= 1U << (address / 16 % 8);
    }
    // A GPU would only be slower, which nothing else here can show.
    if (banks != 0xFF) {
      report("the rows of an ldmatrix share banks of shared memory");
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      const auto cell = [&](int column) -> unsigned {
        return transposes ? cells[column][lane / 4] : cells[lane / 4][column];
      };
      warp[lane]->a[matrix] = cell(lane % 4 * 2) | cell(lane % 4 * 2 + 1) << 16;
    }
  }
}

struct Factors {
  float a[16][16];
  float b[16][8];
};

/// `group` and `member` are the manual's groupID and threadID_in_group, and i numbers its a_i and
/// b_i.
void gather_halves(const Warp& warp, int depth, Factors& factors) {
  for (int lane = 0; lane < kWarp; ++lane) {
    const int group = lane >> 2;
    const int member = lane % 4;
    const auto half = [](const unsigned* words, int i) {
      return real_of_half(words[i / 2] >> (i % 2 * 16));
    };
    for (int i = 0; i < depth / 2; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      factors.a[row][member * 2 + (i & 1) + (i < 4 ? 0 : 8)] = half(warp[lane]->a, i);
    }
    for (int i = 0; i < depth / 4; ++i) {
      factors.b[member * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = half(warp[lane]->b, i);
    }
  }
}

void gather_tf32(const Warp& warp, Factors& factors) {
  const auto real = [](unsigned word) { return std::bit_cast<float>(word & 0xFFFFE000U); };
  for (int lane = 0; lane < kWarp; ++lane) {
    const int group = lane >> 2;
    const int member = lane % 4;
    for (int i = 0; i < 4; ++i) {
      factors.a[i % 2 == 0 ? group : group + 8][i < 2 ? member : member + 4] =
          real(warp[lane]->a[i]);
    }
    for (int i = 0; i < 2; ++i) {
      factors.b[i == 0 ? member : member + 4][group] = real(warp[lane]->b[i]);
    }
  }
}

void multiply(Collective instruction, const Warp& warp) {
  const int depth = instruction == Collective::halves_k16 ? 16 : 8;
  Factors factors;
  if (instruction == Collective::tf32_k8) {
    gather_tf32(warp, factors);
  } else {
    gather_halves(warp, depth, factors);
  }
  float product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < 8; ++column) {
        product[row][column] += factors.a[row][k] * factors.b[k][column];
      }
    }
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < 4; ++i) {
      warp[lane]->sums[i] += product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    }
  }
}

}  // namespace

char* shared_bytes_at(std::span<char> shared, unsigned address, unsigned bytes) {
  if (address % bytes != 0 || std::size_t{address} + bytes > shared.size()) {
    report("the shared address " + std::to_string(address) + " is misaligned or out of bounds");
  }
  return shared.data() + address;
}

void execute_together(Collective instruction, const Warp& warp, std::span<char> shared) {
  if (instruction == Collective::load_matrices || instruction == Collective::load_transposed) {
    load_four_matrices(warp, shared, instruction == Collective::load_transposed);
  } else {
    multiply(instruction, warp);
  }
}

}  // namespace emulator

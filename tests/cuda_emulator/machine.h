// What the emulator and a compiled kernel know of each other. It includes nothing, since each
// kernel is compiled with it.
#pragma once

namespace emulator {

struct Triple {
  unsigned x, y, z;
};

/// An instruction that the 32 threads of a warp execute together.
enum class Collective { load_matrices, load_transposed, halves_k8, halves_k16, tf32_k8 };

/// One thread's registers for it.
struct Registers {
  unsigned address;
  unsigned a[4];
  unsigned b[2];
  float sums[4];
};

struct Machine {
  /// Of the thread that is running.
  Triple thread;
  Triple block;
  Triple grid;
  char* shared;

  void (*barrier)();
  void (*execute)(Collective, Registers&);
  void (*start_copy)(unsigned to, const void* from, int bytes, int given_bytes);
  void (*commit_copies)();
  void (*wait_for_copies)(int groups_left);
};

/// What a compiled kernel's `describe_kernel` gives.
struct KernelInterface {
  void (*run)(void** arguments);
  int argument_count;
  int argument_bytes[40];
};

inline float real_of_half(unsigned half) {
  const unsigned magnitude = (half & 0x7FFFU) << 13;
  const float value = magnitude >= 0x0F800000U ? __builtin_bit_cast(float, magnitude | 0x7F800000U)
                                               : __builtin_bit_cast(float, magnitude) * 0x1p112F;
  return (half & 0x8000U) != 0 ? -value : value;
}

}  // namespace emulator

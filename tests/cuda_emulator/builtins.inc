// CUDA C++ for the host's compiler. This goes before a kernel's text, in which each `asm` has become
// a call of the function below that is named as its instruction.
#include "machine.h"

static emulator::Machine* machine;

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx (machine->thread)
#define blockIdx (machine->block)
#define gridDim (machine->grid)
// A kernel's `extern T scratch[]` then declares a pointer.
#define scratch (*shared_memory)
// The linker is told that the two are one.
extern "C" {
void* shared_memory_address;
}

inline void __syncthreads() { machine->barrier(); }
inline void __threadfence() {}
inline float __uint_as_float(unsigned a) { return __builtin_bit_cast(float, a); }
inline unsigned __float_as_uint(float a) { return __builtin_bit_cast(unsigned, a); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long __cvta_generic_to_shared(const void* a) { return (const char*)a - machine->shared; }

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline int abs(int a) { return a < 0 ? -a : a; }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
#define fabsf __builtin_fabsf
#define rintf __builtin_rintf
#define floor __builtin_floorf
#define ceil __builtin_ceilf
#define sqrt __builtin_sqrtf

// Threads take turns, so these need no lock.
template <class T> T atomicMax(T* word, T value) { T old = *word; *word = max(old, value); return old; }
template <class T> T atomicAdd(T* word, T value) { T old = *word; *word = old + value; return old; }
template <class T> T atomicCAS(T* word, T expected, T value) { T old = *word; *word = old == expected ? value : old; return old; }
inline unsigned atomicInc(unsigned* word, unsigned most) { unsigned old = *word; *word = old >= most ? 0 : old + 1; return old; }

#define INSTRUCTION inline __attribute__((noinline)) void

INSTRUCTION cvt_f32_f16(float& to, unsigned short half) { to = emulator::real_of_half(half); }

INSTRUCTION cvt_rn_f16_f32(unsigned short& to, float value) {
  const unsigned bits = __float_as_uint(value);
  const unsigned magnitude = bits & 0x7FFFFFFFu;
  // One half has its last bit where the subnormal halves have theirs.
  const unsigned subnormal = __float_as_uint(__uint_as_float(magnitude) + 0.5f) - 0x3F000000u;
  const unsigned normal = (magnitude - 0x38000000u + 0xFFFu + (magnitude >> 13 & 1u)) >> 13;
  const unsigned half = magnitude >= 0x477FF000u ? 0x7C00u : magnitude < 0x38800000u ? subnormal : normal;
  to = value != value ? 0x7FFFu : half | (bits >> 16 & 0x8000u);
}

INSTRUCTION ld_global_cg_v4_f32(float& x, float& y, float& z, float& w, const void* from) {
  struct alignas(16) Quad { float x, y, z, w; } quad = *(const Quad*)from;
  x = quad.x, y = quad.y, z = quad.z, w = quad.w;
}

inline void load_matrices(emulator::Collective kind, unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned address) {
  emulator::Registers registers{address};
  machine->execute(kind, registers);
  a = registers.a[0], b = registers.a[1], c = registers.a[2], d = registers.a[3];
}

INSTRUCTION ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned address) {
  load_matrices(emulator::Collective::load_matrices, a, b, c, d, address);
}

INSTRUCTION ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned& a, unsigned& b, unsigned& c, unsigned& d, unsigned address) {
  load_matrices(emulator::Collective::load_transposed, a, b, c, d, address);
}

#define RESULTS float& d0, float& d1, float& d2, float& d3
#define ADDENDS float c0, float c1, float c2, float c3
#define MULTIPLY(kind, ...)                                           \
  emulator::Registers registers{0, __VA_ARGS__, {c0, c1, c2, c3}};    \
  machine->execute(emulator::Collective::kind, registers);            \
  d0 = registers.sums[0], d1 = registers.sums[1], d2 = registers.sums[2], d3 = registers.sums[3]

INSTRUCTION mma_sync_aligned_m16n8k8_row_col_f32_f16_f16_f32(RESULTS, unsigned a0, unsigned a1, unsigned b0, ADDENDS) {
  MULTIPLY(halves_k8, {a0, a1}, {b0});
}

#if __CUDA_ARCH__ >= 800
INSTRUCTION mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(RESULTS, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                                                              unsigned b0, unsigned b1, ADDENDS) {
  MULTIPLY(halves_k16, {a0, a1, a2, a3}, {b0, b1});
}

INSTRUCTION mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(RESULTS, unsigned a0, unsigned a1, unsigned a2, unsigned a3,
                                                               unsigned b0, unsigned b1, ADDENDS) {
  MULTIPLY(tf32_k8, {a0, a1, a2, a3}, {b0, b1});
}

INSTRUCTION cvt_rn_f16x2_f32(unsigned& to, float upper, float lower) {
  unsigned short halves[2];
  cvt_rn_f16_f32(halves[0], lower);
  cvt_rn_f16_f32(halves[1], upper);
  to = halves[0] | (unsigned)halves[1] << 16;
}

INSTRUCTION cvt_rna_tf32_f32(unsigned& to, float value) {
  to = (value != value ? 0x7FFFFFFFu : __float_as_uint(value) + 0x1000u) & 0xFFFFE000u;
}

inline void cp_async_ca_shared_global(unsigned to, const void* from, int bytes, int given) { machine->start_copy(to, from, bytes, given); }
inline void cp_async_cg_shared_global(unsigned to, const void* from, int bytes, int given) { machine->start_copy(to, from, bytes, given); }
inline void cp_async_commit_group() { machine->commit_copies(); }
inline void cp_async_wait_group(int groups_left) { machine->wait_for_copies(groups_left); }
#endif

#undef INSTRUCTION
#undef RESULTS
#undef ADDENDS
#undef MULTIPLY

template <auto kEntry> struct KernelEntry;

template <class... Arguments, void (*kEntry)(Arguments...)>
struct KernelEntry<kEntry> {
  KernelEntry(Arguments... arguments) { kEntry(arguments...); }

  // Braces evaluate from left to right.
  static void call(void** arguments) { KernelEntry{*(Arguments*)*arguments++...}; }

  static emulator::KernelInterface describe(emulator::Machine* host) {
    machine = host;
    shared_memory_address = host->shared;
    return {call, sizeof...(Arguments), {sizeof(Arguments)...}};
  }
};

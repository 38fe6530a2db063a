#include "cuda_emulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace emulator {
namespace {

/// Tests of the limits allocate far more than they touch.
constexpr std::size_t kMostPoisoned = 16 << 20;

std::size_t whole_pages(std::size_t bytes) {
  const std::size_t page = getpagesize();
  return (bytes + page - 1) / page * page;
}

/// Wide enough for an index that is off by a line of an image.
std::size_t fence_bytes() {
  return whole_pages(256 << 10);
}

}  // namespace

void report(const std::string& fault) {
  std::fprintf(stderr, "CUDA emulator: %s\n", fault.c_str());
  std::abort();
}

Guarded::Guarded(std::size_t bytes)
    : bytes_(bytes), mapped_bytes_(whole_pages(bytes) + 2 * fence_bytes()) {
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    return;
  }
  mapping_ = static_cast<char*>(mapping);
  char* start = mapping_ + fence_bytes();
  if (mprotect(start, whole_pages(bytes), PROT_READ | PROT_WRITE) == 0) {
    std::memset(start, 0xFF, std::min(whole_pages(bytes), kMostPoisoned));
    data_ = start + whole_pages(bytes) - bytes;
  }
}

Guarded::~Guarded() {
  if (data_ != nullptr &&
      std::any_of(mapping_ + fence_bytes(), data_, [](char byte) { return byte != '\xFF'; })) {
    report("something wrote before the start of a buffer");
  }
  if (mapping_ != nullptr) {
    munmap(mapping_, mapped_bytes_);
  }
}

}  // namespace emulator

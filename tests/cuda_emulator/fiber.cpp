#include "cuda_emulator/fiber.h"

namespace emulator {

#if defined(__x86_64__)
// `swapcontext` makes a system call, and a warp switches 64 times for each of its instructions.
extern "C" void switch_stacks(void** save, void* next);
asm(R"(
  .pushsection .text
  .hidden switch_stacks
  .globl switch_stacks
switch_stacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax
  jmp *%rax
  .popsection
)");

void Fiber::start(void (*body)()) {
  // Six registers, the address to go on at, and the return address that `body` finds.
  void** frame = reinterpret_cast<void**>(stack_.data() + stack_.bytes()) - 8;
  frame[6] = reinterpret_cast<void*>(body);
  frame[7] = nullptr;
  inside_ = static_cast<void*>(frame);
}

void Fiber::resume() {
  switch_stacks(&outside_, inside_);
}

void Fiber::pause() {
  switch_stacks(&inside_, outside_);
}
#else
void Fiber::start(void (*body)()) {
  getcontext(&inside_);
  inside_.uc_stack.ss_sp = stack_.data();
  inside_.uc_stack.ss_size = stack_.bytes();
  makecontext(&inside_, body, 0);
}

void Fiber::resume() {
  swapcontext(&outside_, &inside_);
}

void Fiber::pause() {
  swapcontext(&inside_, &outside_);
}
#endif

}  // namespace emulator

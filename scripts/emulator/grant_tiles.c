// Starts a program that may use AMX on the emulated machine.
//
// Bochs computes with tiles, but can neither trap their first use nor save them, so Linux does not
// offer them. Here the request for them succeeds all the same, and no thread is interrupted by
// another, so that nothing needs saving.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kRequestPermission = 0x1023, kCannotRun = 125 };

int main(int count, char** arguments) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_arch_prctl, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kRequestPermission, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),  // With error 0, which is success.
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {.len = sizeof rules / sizeof rules[0], .filter = rules};
  const struct sched_param priority = {.sched_priority = 1};
  if (count > 1 && sched_setscheduler(0, SCHED_FIFO, &priority) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0) {
    execv(arguments[1], arguments + 1);
  }
  perror("grant_tiles");
  return kCannotRun;
}

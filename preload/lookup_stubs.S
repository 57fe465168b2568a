// dlsym and dlvsym. Each asks interpose/loader/lookup.cpp who is to answer, and jumps there with the
// caller's arguments and return address. C++ cannot promise a tail call.

#if defined(__x86_64__)
#include <cet.h>
#define FIRST_GLIBC "GLIBC_2.2.5"

.macro jump_where router
  _CET_ENDBR
  .irp register, rdi, rsi, rdx
  push %\register
  .cfi_adjust_cfa_offset 8
  .endr
  call \router
  .irp register, rdx, rsi, rdi
  pop %\register
  .cfi_adjust_cfa_offset -8
  .endr
  jmp *%rax
.endm

#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"

.macro jump_where router
  stp x29, x30, [sp, -48]!
  .cfi_def_cfa_offset 48
  .cfi_offset x29, -48
  .cfi_offset x30, -40
  mov x29, sp
  stp x0, x1, [sp, 16]
  str x2, [sp, 32]
  bl \router
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldr x2, [sp, 32]
  ldp x29, x30, [sp], 48
  .cfi_restore x29
  .cfi_restore x30
  .cfi_def_cfa_offset 0
  br x16
.endm

#else
#error "dlsym needs a stub for this architecture"
#endif

// With the C library's versions, or an earlier wrapper's dlvsym(RTLD_NEXT) would pass over us.
.macro stub name, first_version
  .globl _\name\()_stub
  .type _\name\()_stub, %function
  .p2align 4
_\name\()_stub:
  .cfi_startproc
  jump_where perf_shim_route_\name
  .cfi_endproc
  .size _\name\()_stub, . - _\name\()_stub
  .symver _\name\()_stub, \name@\first_version
  .symver _\name\()_stub, \name@@GLIBC_2.34
.endm

.text
stub dlsym, FIRST_GLIBC
stub dlvsym, FIRST_GLIBC

.section .note.GNU-stack, "", %progbits

// dlsym finds RTLD_NEXT and a library's own scope from its return address, so it must be reached by a jump.
  .text
  .globl dlsym
  .type dlsym, %function
  .p2align 2
dlsym:
  .cfi_startproc
  hint #34  // bti c
  stp x29, x30, [sp, #-32]!
  .cfi_def_cfa_offset 32
  .cfi_offset x29, -32
  .cfi_offset x30, -24
  mov x29, sp
  stp x0, x1, [sp, #16]
  bl whyoom_choose_dlsym
  mov x16, x0  // a function's landing pad accepts a jump only through x16 or x17
  ldp x0, x1, [sp, #16]
  ldp x29, x30, [sp], #32
  .cfi_restore x29
  .cfi_restore x30
  .cfi_def_cfa_offset 0
  br x16
  .cfi_endproc
  .size dlsym, . - dlsym

  .section .note.GNU-stack, "", %progbits

"""From Python to machine code: the processor, an emitter of LLVM IR, and the JIT."""

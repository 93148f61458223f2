"""The CPU device: kernels generated at run time through LLVM."""

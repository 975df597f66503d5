"""Formulas as code that runs: NumPy programs and LLVM loops."""

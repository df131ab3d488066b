"""Expression graphs to machine code, and numba as stlc uses it."""

"""Expression graphs to machine code, and numba as stlc uses it.

emit, float32   expressions -> LLVM IR
object_code     LLVM IR -> object code for this CPU, cached on disk
native          object code -> a `Kernel` loaded in this process
jit, jit_cache  numba loops, which call kernels by address, and their cache
lookups         tables, polygons and maps: what kernels call to read them, by `lookup_entries`
clock           the time that all of this takes
"""

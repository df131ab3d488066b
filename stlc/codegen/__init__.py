"""Expression graphs to machine code, and numba as stlc uses it.

emit, float32   expressions -> LLVM IR
object_code     LLVM IR -> object code for this CPU, cached on disk
native          object code -> a `Kernel` loaded in this process
jit             numba loops, which call kernels by address, with `jit_pipeline` and `jit_cache`
ahead           loops compiled on a second core, from the annotations in `signatures`
lookups         tables, polygons and maps: what kernels call to read them, by `lookup_entries`
clock           the time that all of this takes
"""

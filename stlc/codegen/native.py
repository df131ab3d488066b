"""Generated kernels as machine code: compiled by numba's LLVM, and kept in the user's cache."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from stlc._util.cache import keep, recall
from stlc.codegen.emit import LANES, Layout, emit
from stlc.codegen.float32 import for_lanes
from stlc.ir.expr import Expr

Signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Kernel:
    """Compiled code calls `address`; Python calls the kernel itself."""

    function: Callable[..., None]
    address: int

    def __call__(self, rows: np.ndarray, scalars: np.ndarray, start: int, stop: int) -> None:
        self.function(rows.ctypes.data, scalars.ctypes.data, start, stop)


def build(
    layout: Layout,
    reads: Sequence[Expr],
    writes: Sequence[Expr],
    scalars: Iterable[Expr] = (),
    shared: Sequence[Expr] = (),
) -> Kernel:
    """A kernel whose row table lists `reads`, then `shared`, then `writes`."""
    rows = count()
    lanes, common = dict(zip(reads, rows)), dict(zip(shared, rows))
    return build_on(layout, lanes, common, scalars, {next(rows): expr for expr in writes})


def build_on(
    layout: Layout,
    reads: Mapping[Expr, int],
    shared: Mapping[Expr, int],
    scalars: Iterable[Expr],
    writes: Mapping[int, Expr],
) -> Kernel:
    """A kernel over any rows of a table."""
    if layout is LANES:
        writes = dict(zip(writes, for_lanes(list(writes.values()), reads, shared)))
    text = emit(layout, reads, shared, scalars, writes)
    with _LOCK:
        address = _load(text)
    return Kernel(Signature(address), address)


def empty(layout: Layout, rows: int, samples: int) -> np.ndarray:
    """Zeroed rows for a layout's kernels, aligned for vector loads."""
    shape = (rows, samples, LANES.width) if layout is LANES else (rows, max(samples, layout.width))
    dtype = np.dtype(np.float32 if layout is LANES else np.float64)
    size = int(np.prod(shape)) * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    skip = -memory.ctypes.data % 64
    return memory[skip : skip + size].view(dtype).reshape(shape)


def addresses(*blocks: np.ndarray) -> np.ndarray:
    """The row table of some blocks of rows. The caller keeps the blocks alive."""
    rows = [block.ctypes.data + row * block.strides[0] for block in blocks for row in range(len(block))]
    return np.array(rows, np.int64)


_LOADED: dict[str, int] = {}


def _load(text: str) -> int:
    """The key is a hash of the code itself, so a stale kernel cannot run."""
    name = "stlc_" + hashlib.sha256(f"{_target()}{llvmlite.__version__}{text}".encode()).hexdigest()
    if name not in _LOADED:
        machine, engine = _jit()
        if not (code := recall("kernels", name)):
            module = llvm.parse_assembly(text.replace("@kernel", f"@{name}"))
            module.triple = machine.triple
            keep("kernels", name, code := machine.emit_object(module))
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        _LOADED[name] = engine.get_function_address(name)
    return _LOADED[name]


@cache
def _target() -> tuple[str, str]:
    """This CPU, unless numba's own variables name another."""
    name = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES", "" if name else llvm.get_host_cpu_features().flatten())
    return name or llvm.get_host_cpu_name(), features


@cache
def _jit() -> tuple[Any, Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = _target()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine, owned = (target.create_target_machine(cpu, features, opt=1, jit=True) for _ in range(2))
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), owned)

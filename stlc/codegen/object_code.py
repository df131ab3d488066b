"""LLVM IR to object code for this CPU, kept in the user's cache."""

import hashlib
import os
from contextlib import closing
from functools import cache
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from stlc._util.cache import keep, recall
from stlc._util.interrupts import uninterrupted
from stlc.errors import StlcError

# Nothing can stop LLVM within a call, so it gets a process of its own for IR of more characters than this.
# This many take about 0.3 s to compile, and a process about 0.06 s to start.
LARGE_MODULE = 500_000


class Target(NamedTuple):
    """All that the object code depends on, besides the IR and LLVM itself."""

    triple: str
    cpu: str
    features: str
    optimisation_level: int = 1


@cache
def target() -> Target:
    """This CPU, unless numba's own variables name another or rule out AVX."""
    cpu = os.environ.get("NUMBA_CPU_NAME")
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if cpu else llvm.get_host_cpu_features().flatten()
    triple = llvm.get_process_triple()
    if os.environ.get("NUMBA_ENABLE_AVX") == "0" and triple.startswith("x86"):
        features = f"{features},-avx".lstrip(",")  # last, so that it also turns off all that implies AVX
    return Target(triple, cpu or llvm.get_host_cpu_name(), features)


@cache
def target_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    architecture = llvm.Target.from_triple(target.triple)
    return architecture.create_target_machine(
        target.cpu, target.features, opt=target.optimisation_level, jit=True
    )


def fingerprint(text: str) -> str:
    """A hash of the IR and of all else that shapes its object code, so that a stale kernel cannot run."""
    compiler = f"{llvmlite.__version__} {llvm.llvm_version_info} {target()}"
    return hashlib.sha256(f"{compiler} {text}".encode()).hexdigest()


def object_code(text: str) -> bytes:
    """From the cache, or else compiled now. Ctrl-C stops a long compilation at once."""
    key = fingerprint(text)
    code = recall("kernels", key)
    if code is None:
        compile_module = _compile_in_child if len(text) > LARGE_MODULE else _compile
        code = compile_module(text, target())
        keep("kernels", key, code)
    return code


def _compile(text: str, target: Target) -> bytes:
    with uninterrupted(), llvm.parse_assembly(text) as module:
        module.triple = target.triple
        return target_machine(target).emit_object(module)


def _compile_in_child(text: str, target: Target) -> bytes:
    from stlc._util.processes import Child

    try:
        with closing(Child(_compile, abandoned=lambda: False)) as child:
            return child(text, target)
    except ChildProcessError as error:
        raise StlcError(
            f"the process that compiled a large kernel ended with status {error}: memory may have run out"
        ) from None

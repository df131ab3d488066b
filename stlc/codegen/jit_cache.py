"""numba loops in stlc's cache.

numba's own cache would run a damaged file, misses a change to a callee in another file, and lets two
processes swap their entries. Replacing it takes numba's private API, so pyproject.toml admits only the
releases of numba that the tests have passed on.
"""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature

from stlc._util.cache import keep, recall
from stlc.codegen.ahead import was_left_to_child

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"(?:from|import) (stlc[\w.]*)")


def cache_for(function: Callable[..., Any], options: Mapping[str, Any]) -> NullCache:
    """No key could cover a closure's variables or a file outside stlc, so those loops are not cached."""
    if function.__closure__ or function.__module__ not in _sources():
        return NullCache()
    details = f"{function.__code__.co_firstlineno} {sorted(options.items())} {_digest(function.__module__)}"
    return _Cache(f"{function.__module__}:{function.__qualname__}", details)


class _Cache(NullCache):
    def __init__(self, name: str, details: str) -> None:
        self._name, self._identity = name, f"{name} {details}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it can compile, which takes longer than most commands.
        rtsys.initialize(context)
        key = self._key(signature, context.codegen())
        stored = recall("functions", key)
        if stored is None and was_left_to_child(self._name):
            stored = recall("functions", key)
        return stored and CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            keep("functions", self._key(signature, result.codegen), dumps(result._reduce()))

    def _key(self, signature: Any, codegen: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = codegen.magic_tuple()  # the triple, the CPU and its features
        return f"{self._identity} {normalize_signature(signature)} {versions} {target} {_settings()}"


def _settings() -> dict[str, Any]:
    """numba's, such as bounds checks and the optimisation level. The count of threads shapes no code."""
    settings = sorted(vars(numba.config).items())
    return {name: value for name, value in settings if name.isupper() and "NUM_THREADS" not in name}


@cache
def _digest(module: str) -> str:
    """A loop holds its callees' code and its globals' values, and both reach it through imports."""
    digest = hashlib.sha256()
    for name in sorted(dependencies(module)):
        digest.update(_sources()[name])
    return digest.hexdigest()


def dependencies(module: str) -> set[str]:
    """A module, and all of stlc's that it imports, directly or not."""
    found = {module}
    pending = [module]
    while pending:
        new = _imported_by(pending.pop()) - found
        found |= new
        pending += new
    return found


@cache
def _imported_by(module: str) -> set[str]:
    """An import from a package counts as one of each module in it."""
    named = {name.decode() for name in _IMPORT.findall(_sources()[module])}
    return {name for each in named for name in _members().get(each, ())}


@cache
def _members() -> dict[str, list[str]]:
    """Each module or package itself, and the modules directly in it."""
    members = {name: [name] for name in _sources()}
    for name in _sources():
        members.setdefault(name.rpartition(".")[0], []).append(name)
    return members


@cache
def _sources() -> dict[str, bytes]:
    """Each module's text, read once as the first loop is imported: files may change while a process lives."""
    sources = {}
    for folder, _, names in os.walk(_PACKAGE):  # pathlib would take three times as long
        package = ".".join(Path(folder).relative_to(_PACKAGE.parent).parts)
        for name in names:
            if name.endswith(".py"):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    sources[f"{package}.{name[:-3]}".removesuffix(".__init__")] = file.read()
    return sources

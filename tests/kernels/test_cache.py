"""The cache of machine code: what its keys cover, and how it is pruned."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import llvmlite.binding as llvm
import numpy as np
import pytest

import stlc
from stlc._util import cache
from stlc.codegen import jit_cache, object_code
from stlc.codegen.emit import SERIES, emit
from stlc.codegen.jit import compiled
from stlc.codegen.signatures import signature_of
from stlc.ir.expr import var
from stlc.solvers.loops import LOOPS

X = var("state", 0)
CUBE = emit(SERIES, {X: 0}, {}, [], {1: X * X * X}).text


def test_each_part_of_the_target_is_in_a_kernels_key(monkeypatch):
    usual = object_code.target()
    keys = {object_code.fingerprint(CUBE)}
    for change in [{"triple": "riscv64-unknown-linux-gnu"}, {"cpu": "other"}, {"features": "+other"}]:
        monkeypatch.setattr(object_code, "target", lambda change=change: usual._replace(**change))
        keys.add(object_code.fingerprint(CUBE))
    assert len(keys) == 4


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AVX is of x86")
@pytest.mark.parametrize(
    ("enabled", "cpu", "uses_avx"), [("1", "haswell", True), ("0", "haswell", False), ("0", "", False)]
)
def test_avx_can_be_turned_off(enabled, cpu, uses_avx, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_AVX", enabled)
    monkeypatch.setenv("NUMBA_CPU_NAME", cpu)
    machine = object_code.target_machine(object_code.target.__wrapped__())
    assembly = machine.emit_assembly(llvm.parse_assembly(CUBE))
    assert set(re.findall(r"v?mulpd", assembly)) == {"vmulpd" if uses_avx else "mulpd"}


def test_a_loops_key_covers_all_that_its_module_imports():
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("stlc", cache_dir=None)
    for module in graph.find_modules_that_directly_import("stlc.codegen.jit"):
        assert graph.find_upstream_modules(module) <= jit_cache.dependencies(module)


def test_a_loop_is_cached_until_a_constant_or_a_setting_changes(tmp_path):
    package = shutil.copytree(Path(stlc.__file__).parent, tmp_path / "stlc")
    (package / "loop.py").write_text(
        "from stlc.codegen.jit import compiled\n"
        "from stlc.constant import NUMBER\n"
        "loop = compiled(lambda: NUMBER)\n"
    )

    def result_and_hits(number, **variables):
        (package / "constant.py").write_text(f"NUMBER = {number}")
        script = "from stlc.loop import loop; print(loop(), len(loop.stats.cache_hits))"
        variables = os.environ | variables | {"STLC_CACHE": str(tmp_path / "cache")}
        return subprocess.check_output(
            [sys.executable, "-Bc", script], cwd=tmp_path, env=variables, text=True
        )

    assert result_and_hits(1) == "1 0\n"
    assert result_and_hits(1, NUMBA_NUM_THREADS="7") == "1 1\n"
    assert result_and_hits(2) == "2 0\n"
    assert result_and_hits(2, NUMBA_BOUNDSCHECK="1") == "2 0\n"


def test_closures_do_not_share_an_entry():
    def returning(number):
        def loop():
            return number

        loop.__module__ = "stlc.codegen.jit"
        return compiled(loop)

    assert [returning(number)() for number in (1, 2)] == [1, 2]


def test_the_cache_stays_near_its_limit_and_keeps_what_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("STLC_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "SIZE_LIMIT", 2_000_000)
    cache.keep("functions", "used", b"loop")
    (foreign := tmp_path / "functions" / "notes.txt").write_text("not stlc's")
    os.utime(foreign, (0, 0))
    for number in range(400):
        cache.keep("kernels", str(number), bytes(20_000))
        assert cache.recall("functions", "used") == b"loop"
    assert 90 < len(list(tmp_path.glob("kernels/*"))) < 130
    assert cache.recall("kernels", "0") is None and cache.recall("kernels", "399")
    assert foreign.exists()


def test_a_disabled_jit_is_named(shell, tmp_path):
    done = shell("stlc example stay m.stl; NUMBA_DISABLE_JIT=1 stlc solve m.stl")
    assert done.returncode == 2 and "NUMBA_DISABLE_JIT" in done.stderr


def test_a_loop_is_compiled_ahead_for_the_arguments_that_it_gets():
    """Otherwise the second core's work is wasted."""
    mission = stlc.parse("""horizon 8 step 0.5  state p = [0, 0]  input u[2]  limit norm(u) <= 1
        dynamics { p' = u }  minimize integral(dot(u, u))
        task eventually norm(p - [3, 0]) <= 0.2 and always norm(p - [1.5, 0]) >= 0.5""")
    mission.solve(time_limit=0.2, threads=1)
    for loop in map(resolve_name, LOOPS[1:]):  # the first also runs on lanes
        assert set(loop.signatures) <= {signature_of(loop)}


def test_a_loop_reads_and_writes_elements_as_numpy_does():
    def copy(source, target):
        for i in range(len(source)):
            for j in range(source.shape[1]):
                target[j, 1, i] = max(min(source[i, j], 7), int(2.5))

    source = np.arange(12, dtype=np.int32).reshape(3, 4)
    for given in (source, source[:, ::2]):
        target = np.zeros((given.shape[1], 2, 3))
        compiled(copy)(given, target)
        assert (target[:, 1] == given.clip(2, 7).T).all() and not target[:, 0].any()
    with pytest.raises(Exception, match="cannot count from the end"):
        compiled(lambda row: row[-1])(source[0])

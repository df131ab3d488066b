"""Machine code in a process: loading and unloading it, its compile clock, and Ctrl-C while it is made."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from numba.core import event

import stlc
from stlc._util import processes
from stlc.codegen import native, object_code
from stlc.codegen.clock import compile_clock, compiling
from stlc.codegen.emit import SCALAR
from stlc.codegen.jit import compiled, inner
from stlc.ir.expr import var

X = var("state", 0)
MISSION = """
horizon 4 step 1 state x = 0 input u limit abs(u) <= 1 dynamics { x' = u } noise x = 0.001
task eventually x >= 2 minimize integral(u^2)
"""
LOOKUP = """
@table = external global double
declare double @convert(double)
define void @kernel(ptr %rows, ptr %scalars, i64 %start, i64 %stop) {
  %place = getelementptr double, ptr @table, i64 %start
  %entry = load double, ptr %place
  %result = call double @convert(double %entry)
  store double %result, ptr %scalars
  ret void
}
"""


def adding(number):
    return native.build(SCALAR, [X], [X + number])


def at_one(function):
    rows = np.ones((2, 1))
    table = native.addresses(rows)
    function(table.ctypes.data, 0, 0, 1)
    return rows[1, 0]


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STLC_CACHE", str(tmp_path))
    return tmp_path


@pytest.fixture
def none_kept(monkeypatch):
    """Code is unloaded as soon as nothing refers to it."""
    monkeypatch.setattr(native, "RECENT", 0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_new_kernels_leak_no_memory_maps(empty_cache, none_kept):
    def maps():
        return len(Path("/proc/self/maps").read_text().splitlines())

    adding(0.5)
    before = maps()
    for number in range(100):
        assert at_one(adding(number).function) == 1 + number
    assert maps() < before + 20


def test_an_owner_keeps_a_kernel_loaded(none_kept):
    owner = np.zeros(1)
    kernel = adding(7)
    library = weakref.ref(kernel.function.kept_alive[0])
    address = kernel.address_for(owner)
    del kernel
    gc.collect()
    assert library() and at_one(native.Signature(address)) == 8
    del owner
    gc.collect()
    assert library() is None


def test_whoever_holds_an_address_keeps_its_kernel():
    script = f"""if True:
        import gc, stlc
        from stlc.codegen import native
        native.RECENT = 0
        mission = stlc.parse({MISSION!r})
        for options in [{{}}, {{"method": "gpi2"}}, {{"plant": lambda t, x, u: x + u}}]:
            solution = mission.solve(first=True, progress=lambda _: gc.collect(1), **options)
            gc.collect()
            solution.policy(0, [0.0])
            solution.policy(1, [0.0])
            mission.simulate(solution, 16)
        mission.robustness(solution.trajectory, metric="smooth")
        print(mission.check(solution.trajectory).verdict)
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "satisfied\n"


def test_external_symbols_are_resolved_at_each_load(empty_cache):
    negate = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda value: -value)
    convert = ctypes.cast(negate, ctypes.c_void_p).value
    kernels = [native.load(LOOKUP, {"table": np.arange(3.0) * scale, "convert": convert}) for scale in (1, 5)]
    result = np.zeros(1)
    for kernel, expected in zip(kernels, (-2, -10)):
        kernel(result, result, 2, 3)
        assert result[0] == expected
    assert len(list(empty_cache.glob("kernels/*"))) == 1


def test_a_large_kernel_is_compiled_in_another_process(empty_cache, monkeypatch):
    monkeypatch.setattr(object_code, "LARGE_MODULE", 0)
    monkeypatch.setattr(object_code.llvm, "parse_assembly", None)
    assert at_one(adding(0.125).function) == 1.125


def test_ctrl_c_kills_the_process_that_compiles(empty_cache, monkeypatch):
    children = []

    def start(*args, **options):
        children.append(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], **options))
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        return children[0]

    monkeypatch.setattr(object_code, "LARGE_MODULE", 0)
    monkeypatch.setattr(processes, "Popen", start)
    with pytest.raises(KeyboardInterrupt):
        adding(0.375)
    assert children[0].returncode not in (None, 0)


@pytest.mark.parametrize("presses_at", [1, 20, 30])
def test_ctrl_c_stops_numba_at_its_next_pass_and_leaves_it_whole(presses_at):
    square = inner(lambda value: value * value)
    loop = compiled(lambda value: square(value) + 1)
    passes = []

    class Press(event.Listener):
        def on_start(self, _):
            passes.append(True)
            if len(passes) == presses_at:
                signal.raise_signal(signal.SIGINT)

        def on_end(self, _):
            pass

    with pytest.raises(KeyboardInterrupt), event.install_listener("numba:run_pass", Press()):
        loop(3.0)
    assert len(passes) <= presses_at + 1
    assert loop(3.0) == 10


def test_ctrl_c_before_any_plan_ends_a_solve(monkeypatch):
    mission = stlc.parse(MISSION)
    usual = native.emit

    def emit(layout, *args):
        if layout is native.LANES:  # the search's kernels, not the confirmation's
            signal.raise_signal(signal.SIGINT)
        return usual(layout, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(native, "emit", emit)
        mission.solve()
    assert mission.solve().status == "satisfied"


def test_the_clock_runs_for_kernels_and_loops_of_its_own_thread():
    changes = []
    loop = compiled(lambda value: value + len(""))
    with compile_clock() as outer, compile_clock(changes.append) as clock:
        other = threading.Thread(target=adding, args=[2.5])
        other.start()
        other.join()
        assert clock.seconds == 0 and changes == []
        adding(3.5)
        assert clock.seconds > 0 and changes == [True, False]
        loop(1)
        assert changes[-1] is False and changes.count(True) == changes.count(False) > 1
        stopped = clock.seconds
        loop(2)
    adding(4.5)
    assert clock.seconds == stopped and outer.seconds > 0


def test_nested_compilations_count_once(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    with compile_clock() as clock:
        now[0] += 1
        with compiling(), compiling():
            now[0] += 2
            assert clock.seconds == 2
        now[0] += 4
        assert clock.seconds == 2

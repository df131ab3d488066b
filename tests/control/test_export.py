"""The exported C compiles under strict flags, and gives what Python's policy gives."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main
from stlc.control.export import to_c
from stlc.control.graph import Graph
from stlc.control.policy import Policy
from stlc.ir.expr import apply, data, variables
from stlc.ir.fields.outline import Polygon
from stlc.ir.fields.table import Table
from stlc.ir.operators import OPERATORS

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-O1"]
FIXTURES = Path(__file__).parent.parent / "fixtures"
BUSY = """mission "a */ b /* ??/ é" horizon 3 step 0.1 signal avail hold param most = 1
state int = 0 state v = 0 input double[2] limit norm(double) <= most  limit double[1] <= avail
limit abs(double[0] - prev(double[0])) <= 0.3  limit 1 <= t <= 1.2 implies double[1] == 0
dynamics { int' = v  v' = prev(double[0]) + double[1] + 0.1 * prev(int) }
task eventually int >= 1 minimize integral(dot(double, double))"""


class InC:
    def __init__(self, folder, inputs):
        subprocess.run(
            ["gcc", *STRICT, "-shared", "-fPIC", "policy.c", "-o", "p.so", "-lm"], cwd=folder, check=True
        )
        self.function = ctypes.CDLL(str(folder / "p.so")).stlc_policy
        self.memory, self.u = np.zeros(1000), np.zeros(inputs)

    def __call__(self, t, x):
        return self.function(self.memory.ctypes, ctypes.c_double(t), np.array(x, float).ctypes, self.u.ctypes)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    solution = stlc.parse(BUSY).solve(first=True, data={"t": [0, 2.03, 2.06], "avail": [1, 0.1, 1]})
    folder = tmp_path_factory.mktemp("c")
    solution.export_c(folder)
    return solution, folder


def test_any_calls_agree_on_and_off_the_clock(busy):
    (solution, folder), rng = busy, np.random.default_rng(0)
    policy, in_c, t = solution.policy.copy(), InC(folder, 2), 0.0
    for _ in range(2000):
        t = (t + rng.choice([0, 0.001, 0.03, 0.1, 0.1, 0.25])) % 3.1
        x = solution.states[int(t * 10)] + rng.normal(0, 0.3, 2) * rng.random() ** 3
        assert in_c(t, x) == 0
        assert in_c.u == pytest.approx(policy(t, x), abs=1e-9)


@pytest.mark.parametrize(("t", "x", "code"), [(np.nan, 0, 1), (3.11, 0, 2), (1, np.inf, 3)])
def test_an_error_is_a_code_and_changes_nothing(busy, t, x, code):
    in_c = InC(busy[1], 2)
    in_c(0.5, [0, 0])
    before = np.r_[in_c.memory, in_c.u]
    assert in_c(t, [x, 0]) == code and np.array_equal(before, np.r_[in_c.memory, in_c.u])
    with pytest.raises(stlc.StlcError):
        busy[0].policy(t, [x, 0])


def test_every_operator_agrees_with_the_kernels(tmp_path):
    rng, x = np.random.default_rng(1), variables("state", 4)
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    star = np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.4, 1, (40, 1))
    fields = {"interp": Table([-0.5, 0, 0.7], [-0.2, 0.6], rng.random((3, 2))), "distance": Polygon(star)}
    outputs = []
    for op, entry in OPERATORS.items():
        if entry.lookup and entry.arity == 3:
            outputs.append(apply(op, data(fields[op.partition("_")[0]]), *x[:2]))
        elif not entry.lookup and op != "element":
            first = (9 * x[0]).apply("floor") if op == "exp2" else x[0]
            first = first.apply("abs") if op in ("sqrt", "log", "pow", "exponent") else first
            outputs.append(apply(op, first, *x[1 : entry.arity]))
    policy = Policy(Graph(4, outputs, []), np.zeros((0, 1)), 0.1)
    for name, text in to_c(policy).items():
        (tmp_path / name).write_text(text)
    in_c = InC(tmp_path, len(outputs))
    for point in rng.uniform(-1, 1, (300, 4)):
        assert in_c(0, point) == 0
        assert in_c.u == pytest.approx(policy(0, point), rel=1e-12, abs=1e-12)
    assert in_c(0, [2, 0, 0, 0]) == 4  # asin(2)


def test_the_command_exports_a_solution_of_0_1(tmp_path):
    folder = FIXTURES / "solution-1-memory"
    assert CliRunner().invoke(main, ["export", str(folder), "--c", str(tmp_path / "c")]).exit_code == 0
    solution = stlc.load_solution(folder)
    in_c = InC(tmp_path / "c", solution.policy.inputs)
    for t, x in zip(solution.trajectory["t"], solution.states + 0.05):
        assert in_c(t, x) == 0 and in_c.u == pytest.approx(solution.policy(t, x), abs=1e-9)
    assert CliRunner().invoke(main, ["export", str(tmp_path / "none"), "--c", str(tmp_path)]).exit_code == 2


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
def test_it_builds_for_a_cortex_m_and_allocates_nothing(busy):
    compiler = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", *STRICT]
    subprocess.run([*compiler, "-c", "policy.c"], cwd=busy[1], check=True)
    needed = subprocess.check_output(["arm-none-eabi-nm", "-u", "policy.o"], cwd=busy[1], text=True).split()[
        1::2
    ]
    assert {name for name in needed if not name.startswith("__aeabi")} <= {"floor", "fmin", "fmax", "sqrt"}

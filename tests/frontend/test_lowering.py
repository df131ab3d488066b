"""What the front end builds, against NumPy, closed forms and the slow semantics."""

import gc
import math

import numpy as np
import pytest
from matplotlib.path import Path
from reference import Trace

from stlc.errors import MissionError, Source, StlcError
from stlc.frontend import compile_problem, diagnostics, functions
from stlc.frontend.traits import Trait
from stlc.ir.calculus import gradient
from stlc.ir.expr import const, evaluate, walk
from stlc.ir.formula import And, comparisons

X, P, M = 0.7, np.array([0.3, -1.2, 2.0]), np.arange(6.0).reshape(2, 3) - 2
TIMES, XS, YS = np.arange(5.0), np.array([1.0, -2, 3, 4, -1]), np.array([0.0, 1, 1, 0, 1])
INF = math.inf


def compiled(text, **params):
    return compile_problem(Source(text), params)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "-x^2 + 2^-1 + 2^3^2 - 8 / 2 * 4 - 1 - +1": -(X**2) + 0.5 + 512 - 18,
        "m * p + [[1], [2]]": M * P + [[1], [2]],
        "m @ p": M @ P,
        "m @ transpose(m)": M @ M.T,
        "dot(p, p) + dot(x, x)": P @ P + X * X,
        "m[:, 1:] + m[1, 2] + m[0][1] + p[:2]": M[:, 1:] + M[1, 2] + M[0][1] + P[:2],
        "cross(p, m[1]) + cross(p[:2], p[1:])": np.cross(P, M[1]) + np.linalg.det([P[:2], P[1:]]),
        "[norm(p), norm(m), norm(-x), len(m)]": [np.linalg.norm(P), np.linalg.norm(M), X, 2],
        "[min(m), max(p), sum(m), sum([])]": [-2, 2, 3, 0],
        "min(p, x, m) + max(p, 0)": np.minimum(np.minimum(P, X), M) + np.maximum(P, 0),
        "mod(p, -0.5) + mod(p, x) + clip(p, -1, x)": P % -0.5 + P % X + np.clip(P, -1, X),
        "atan2(p, x) + tanh(p) + floor(p) + sign(p)": np.arctan2(P, X)
        + np.tanh(P)
        + np.floor(P)
        + np.sign(P),
        "interp(p, [-1, 0, 1], [5, 1, 2])": np.interp(P, [-1, 0, 1], [5, 1, 2]),
        "interp(x, [0, 1], m)": M[0] + X * (M[1] - M[0]),
        "interp(p, range(40) / 9 - 1, sin(range(40)))": np.interp(
            P, np.arange(40) / 9 - 1, np.sin(range(40))
        ),
        "interp(x, range(40), [[i, i^2] for i in range(40)])": [X, X],
        "interp(x, p, [0, 1], [-1, 0, 1], m)": 3 * X + P.clip(-1, 1) - 1,
        "interp(p, x, range(7), range(9), [range(9) * i for i in range(7)])": P.clip(0) * X,
        "eye(3) * p + concat(x, p[:2]) + concat(m, [p])": np.diag(P) + np.r_[X, P[:2]] + np.vstack([M, P]),
        "solve(concat(m, [p]), p)": np.linalg.solve(np.vstack([M, P]), P),
        "solve([[0, x], [2, 0]], m) + solve([[x]], [1])": np.linalg.solve([[0, X], [2, 0]], M) + 1 / X,
        "[i * j for i in range(1, 4) for j in range(i)]": [0, 0, 2, 0, 3, 6],
        "sum(row * x for row in m) + max(row for row in m)": M.sum(0) * X + M.max(0),
        "if(x > 1, p, -p) + if(x >= x, 1, 0) + if(x > x, 10, 0)": 1 - P,
        "zeros(2, 3) + range(3) + p[0.1 * 3 / 0.3]": np.zeros((2, 3)) + np.arange(3) + P[1],
        "twice(twice(x)) + rho(p <= 3 and x > 0)": 4 * X + X,
    }.items(),
)
def test_expressions_match_numpy(text, expected):
    shape = ", ".join(map(str, np.shape(expected)))
    problem = compiled(f"""
        param x = {X}  param p = {P.tolist()}  param m = {M.tolist()}  let twice(x) = 2 * x
        state y = {f"zeros({shape})" if shape else 0}  dynamics {{ y' = {text} }}""")
    assert evaluate(problem.dynamics, problem.bindings) == pytest.approx(np.ravel(expected))


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "0 <= x < 3": np.minimum(XS, 3 - XS),
        "[x, y] != [1, 1]": np.maximum(abs(XS - 1), abs(YS - 1)),
        "always x > 0 and y > 0": np.minimum([-2, -2, -1, -1, -1], YS),
        "x > 0 or y > 0 and x > 5": np.maximum(XS, np.minimum(YS, XS - 5)),
        "x > 0 -> y > 2 -> x > 9": np.maximum(-XS, np.maximum(2 - YS, XS - 9)),
        "not x > 0 until[1, 1] y > 0": [-1, 1, -3, -4, -INF],
        "eventually # the window follows\n [1, 2] x > 0": [3, 4, 4, -1, -INF],
        "once[0, 1] x > 0": [1, 1, 3, 4, 4],
        "rise(x > 0)": [-INF, -2, 2, -3, -4],
        "fall(x > 0)": [-INF, 1, -3, -4, 1],
        "prev(x) > 0": [1, 1, -2, 3, 4],
        "prev(x > 0)": [1, 1, -2, 3, 4],
        "y": np.where(YS, INF, -INF),
        "y != prev(y) and (y or true)": [-INF, INF, -INF, INF, INF],
        "y == false": np.where(YS, -INF, INF),
        'y != "A" and y == "B"': np.where(YS, INF, -INF),
        "if(y, x > 0, x < 0)": np.where(YS, XS, -XS),
        "exact(x == 3) implies x > 1": [INF, INF, 2, INF, INF],
        "rho(eventually[0, 1] x > 0) > t": np.array([1, 3, 4, 4, -1]) - TIMES,
        "all(x > i for i in []) and not any(x > i for i in [])": [INF] * 5,
    }.items(),
)
def test_formulas_have_their_robustness(text, expected):
    problem = compiled(f"signal x signal y task {text}")
    trace = Trace(TIMES, dict(zip(problem.w, (XS, YS))))
    assert trace.signal(problem.tasks[0].formula) == pytest.approx(expected)


@pytest.mark.parametrize(
    "declare", ["let ring = {}", "param ring = {}", "param k = 1 in [0, 2] let ring = k * {}"]
)
@pytest.mark.parametrize("turn", [1, -1])
@pytest.mark.parametrize(
    "ring",
    [
        [[0, 0], [4, 0], [3, 3], [0, 2]],
        [[0, 0], [4, 0], [4, 3], [2, 1], [0, 3], [0, 0]],
        [[0, 0], [2, 1.5], [4, 3], [4, -0.5], [2, 1.5], [0, 2.5]],  # its two halves turn opposite ways
        [[0, 0], [4, 0], [4, 4], [0, 4], [0, 0], [1.5, 1.2], [2, 3], [3, 2], [1.5, 1.2]],  # a hole, by a slit
    ],
)
def test_inside_is_the_signed_distance(declare, turn, ring):
    ring = np.array(ring[::turn], float)
    problem = compiled(f"signal p[2] {declare.format(ring.tolist())} task inside(p, ring)")
    points = np.vstack(
        [np.random.default_rng(0).uniform(-1, 5, (200, 2)), [[-1, 1], [1, 1], [-1, 3], [-1, 0]]]
    )
    outline = np.linspace(ring, np.roll(ring, -1, axis=0), 2000).reshape(-1, 2)
    distance = np.linalg.norm(points[:, None] - outline, axis=2).min(axis=1)
    value = problem.tasks[0].formula.value
    found, *slopes = evaluate(
        [value, *gradient(value, problem.w)], problem.bindings | dict(zip(problem.w, points.T))
    )
    assert found == pytest.approx(np.where(Path(ring).contains_points(points), distance, -distance), abs=2e-3)
    assert np.hypot(*slopes) == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "is_data"),
    {
        "inside(p, [[0, 0], [k, 0], [0, 1]])": True,
        "inside(p, [[0, 0], [1 + t, 0], [0, 1]])": False,
        "inside(p, [[0, 0], [twice, 0], [0, 1]])": False,
        "interp(t, range(33), k * range(33)) > 0": True,
        "interp(t, range(32), k * range(32)) > 0": False,
        "interp(t, range(33), p[0] * range(33)) > 0": False,
        "interp(t, range(33), mass * range(33)) > 0": False,
    }.items(),
)
def test_what_is_fixed_becomes_data(text, is_data):
    problem = compiled(f"signal p[2] param k = 1 param mass = 1 in [1, 2] param twice = 2 * mass task {text}")
    assert any(expr.op == "data" for expr in walk([problem.tasks[0].formula.value])) == is_data


@pytest.mark.parametrize("seed", range(6))
def test_solve_keeps_its_digits_without_a_diagonal_and_in_any_units(seed):
    rng, size = np.random.default_rng(seed), seed + 2
    matrix = rng.normal(size=(size, size))
    matrix = matrix @ matrix.T + np.eye(size) if seed % 2 else matrix * (1 - np.eye(size))
    units, expected = 10.0 ** rng.integers(-4, 5, size), rng.normal(size=size)
    problem = compiled(f"""signal a[{size}, {size}] signal b[{size}]
        state x = zeros({size}) dynamics {{ x' = solve(a, b) }}""")
    values = [*(units[:, None] * matrix).flat, *(units * (matrix @ expected))]
    assert evaluate(problem.dynamics, dict(zip(problem.w, values))) == pytest.approx(expected, rel=1e-11)


def test_an_input_s_settings_are_the_limit_that_lists_them():
    def options(text):
        (limit,) = compiled(f"param top = 2 input on[2] {text}").limits
        return [[(c.left, c.relation, c.right) for c in part.parts] for part in limit.formula.parts]

    assert options("in {0, -1, top}") == options("limit all(u == 0 or u == -1 or u == top for u in on)")


def test_ranges_are_kept_by_slot_beside_the_nominal_values():
    text = """param g = 2  param m = g in [1, 3]  param c = [1, 2] in [0, [1, 4]]  param w = m * g
        solver { success = 1 }"""
    problem = compiled(text, m=2.5)
    assert problem.ranges == {1: (1, 3), 2: (0, 1), 3: (0, 4)}
    assert (problem.param_values, list(problem.derived)) == ((2, 2.5, 1, 2, 5), [4])
    assert (problem.settings.success, compiled("").settings.success) == (1, 0.95)


PLAN = """mission "A \\"plan\\""  param gain = 2  param start = [1, 2]  param twice = 2 * gain
horizon 0.3 step 0.1
state p = start  state z = 5  input u[2]
dynamics { next z = z  next p = gain * u }  plant { next z = 0 }  noise p = 0.1
limit abs(u) <= twice and final(z) == 0
task always z > 0  task b = eventually z > 1  task always z > 2
margin 0.1  margin b = 0.5
solver { method = pi2  penalty = [1, 2]  nesterov = false  samples = 1e2 }"""


def test_statements_fill_the_problem():
    problem = compiled(PLAN)
    assert (problem.title, problem.steps, problem.integrator) == ('A "plan"', 3, "discrete")
    assert (problem.initial, problem.noise) == ((1, 2, 5), (0.1, 0.1, 0))
    assert problem.dynamics[2] is problem.x[2] and problem.plant[:2] == problem.dynamics[:2]
    assert problem.plant[2].data == 0
    assert [(task.name, task.margin) for task in problem.tasks] == [
        ("task1", 0.1),
        ("b", 0.5),
        ("task3", 0.1),
    ]
    assert [limit.whole_plan for limit in problem.limits] == [False, True]
    settings = problem.settings
    assert (settings.method, settings.penalty, settings.nesterov, settings.samples) == (
        "pi2",
        (1, 2),
        False,
        100,
    )


@pytest.mark.parametrize("start", ["[3, 2 * 2]", [3, 4], np.array([3.0, 4.0])])
def test_a_new_param_value_gives_the_same_expressions(start):
    first, second = compiled(PLAN), compiled(PLAN, gain="-1", start=start)
    assert second.dynamics == first.dynamics
    assert (second.param_values, second.initial) == ((-1, 3, 4, -2), (3, 4, 5))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gian": 1}, "did you mean `gain`"),
        ({"start": 1}, r"shape \[2\]"),
        *(({"gain": bad}, "needs a number") for bad in ("fast", "", "1 signal x", math.nan, None, [[1], []])),
    ],
)
def test_a_bad_param_is_refused(params, message):
    with pytest.raises(StlcError, match=message):
        compiled(PLAN, **params)


def test_a_signal_has_the_type_of_its_uses():
    problem = compiled("""signal a signal b signal on signal x from "X (m)" hold
        task always (b != prev(b) and a == b and prev(on) and x > 0)  task a == "RTL" """)
    assert [signal.type for signal in problem.signals] == ["text", "text", "boolean", "number"]
    assert (problem.texts, problem.signals[3].column, problem.signals[3].hold) == (("RTL",), "X (m)", True)
    change = comparisons(problem.tasks[0].formula)[0]
    assert problem.tasks[0].formula.body.parts[0].body is change  # under `Exact`


@pytest.mark.parametrize("cost", ["rho(x > 1)", "r", "f(1)"])
def test_a_cost_keeps_rho_whole(cost):
    assert compiled(f"signal x let r = rho(x > 1) let f(a) = rho(x > a) minimize {cost}").cost.op == "rho"


def test_a_comparison_says_which_it_is():
    problem = compiled("""signal p[2, 2] let near(a) = 0 <= a[0] # a note
        <= 1  task all(p[i] > j for i in range(2) for j in range(i)) and all(near(row) for row in p[:1])""")
    assert [compare.text for compare in comparisons(problem.tasks[0].formula)] == [
        "p[i] > j (i = 1, j = 0, element 0)",
        "p[i] > j (i = 1, j = 0, element 1)",
        "0 <= a[0] (row = p[:1][0], a = row)",
        "a[0] <= 1 (row = p[:1][0], a = row)",
    ]


def test_a_new_function_is_one_definition(monkeypatch):
    monkeypatch.setitem(functions.FUNCTIONS, "count", None)  # so that it is removed afterwards

    @functions.builtin(takes_for=True, over_samples=True)
    def _count(call, terms):
        assert all(Trait.SAMPLE in term.traits for term in terms)  # and not read at time 0
        return const(len(terms))

    assert compiled("signal x minimize count(rho(x > i) for i in range(3))").cost is const(3)
    with pytest.raises(MissionError, match="`count` takes 1 argument, not 2"):
        compiled("minimize count(1, 2)")
    with pytest.raises(MissionError, match="`any` and `count` do"):
        compiled("minimize norm(i for i in range(3))")


def levels(first, step, count):
    return "signal x\n" + first + "".join(step.format(i + 1, i) + "\n" for i in range(count))


OVERSIZED = {
    "source": "# " + "é" * 600_000,
    "brackets": "task " + "(" * 101 + "1 > 0" + ")" * 101,
    "prefixes": "task " + "not " * 200_000 + "true",
    "implications": "task " + "true -> " * 2000 + "true",
    "formulas through let": levels("let a0 = x > 0\n", "let a{} = always a{}", 101),
    "rho through let": levels("let a0 = x > 0\n", "let a{} = rho(always a{}) > 0", 50),
    "calls": levels("let f0(a) = a\n", "let f{}(a) = f{}(a)", 300) + "task f300(x) > 0",
    "doubling sum": levels("let a0 = x\n", "let a{0} = a{1} + a{1}", 60),
    "doubling formula": levels("predicate a0 = x > 0\n", "predicate a{0} = a{1} or not a{1}", 40),
    "doubling array": levels("let a0 = x\n", "let a{0} = [a{1}, a{1}]", 60),
    "doubling function": levels("let f0(a) = a\n", "let f{0}(a) = f{1}(a + 1) + f{1}(a + 2)", 60),
    "doubling argument": "signal x let f(a) = a + a task " + "f(" * 40 + "x" + ")" * 40 + " > 0",
    "loops": "task all(i > j + k for i in range(999) for j in range(999) for k in range(999))",
    "range": "param a = range(1e12)",
    "zeros": "param a = zeros(1e5, 1e5)",
    "broadcast": "param a = zeros(2000, 1) + zeros(2000)",
    "product": "param a = zeros(200, 200) @ zeros(200, 200)",
    "input": "input u[1000, 1001]",
    "steps": "horizon 1000001 step 1",
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_past_a_size_limit_there_is_one_error(name):
    with pytest.raises(MissionError) as raised:
        compiled(OVERSIZED[name])
    assert [diagnostic.code for diagnostic in raised.value.diagnostics] == ["too-large"]


def test_a_refusal_leaves_the_collector_running():
    with pytest.raises(StlcError):
        compiled("param a = 1", b=1)
    assert gc.isenabled()


@pytest.mark.parametrize("wrong", ["margin b{0} = 1", "noise b{0} = 1", "task b{0}", "task broken"])
def test_few_mistakes_search_every_name_for_a_suggestion(wrong, monkeypatch):
    searches = []
    monkeypatch.setattr(diagnostics, "suggest", lambda word, options: searches.extend(list(options)[:1]))
    text = levels("let broken = = 1\n", "state a{0} = 0 task a{0} = true " + wrong, 200)
    with pytest.raises(MissionError):
        compiled(text)
    assert len(searches) <= 50


def test_an_unclosed_text_is_read_once():
    """Searching for its end again from each quote would take many minutes."""
    with pytest.raises(MissionError, match='text ends with `"`'):
        compiled('mission "' + '\\"' * 100_000)


def test_up_to_the_size_limits_missions_compile():
    assert compiled("horizon 1000000 step 1").steps == 10**6
    assert compiled("signal x task " + "always (" * 100 + "x > 0" + ")" * 100).tasks
    formula = compiled("signal x task " + " and ".join(["x > 0"] * 10_000)).tasks[0].formula
    assert isinstance(formula, And) and len(formula.parts) == 10_000
    for text in (
        levels("let a0 = x\n", "let a{} = a{} + x", 2999) + "task a2999 > 0",
        "signal x task x" + " + x" * 2999 + " > 0",
    ):
        problem = compiled(text)
        assert evaluate([problem.tasks[0].formula.value], {problem.w[0]: 1.0}) == [3000]

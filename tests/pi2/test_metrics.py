"""Chapter 8's metrics: against the equations written out slowly, and the properties of its table 8.1."""

import math

import numpy as np
import pytest
from reference import Trace, random_formula

import stlc
from stlc.codegen.emit import LANES, SERIES
from stlc.codegen.native import empty
from stlc.ir import formula as f
from stlc.ir.expr import variables
from stlc.ir.metrics import Blended, BlendedPlan, Metric
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program

LEAVES = variables("signal", 3)
ALL = ["traditional", "ag", "smooth"]


def slow_and(name, values, sharpness=3.0):
    values = np.array([v for v in values if v < math.inf], float)
    least = values.min(initial=math.inf)
    if least == 0 or math.isinf(least):
        return least
    if name == "ag":
        return np.minimum(values, 0).mean() if least < 0 else np.prod(1 + values) ** (1 / len(values)) - 1
    relative = (values - least) / least
    if least < 0:
        return np.average(least * np.exp(relative), weights=np.exp(sharpness * relative))
    return np.average(values, weights=np.exp(-sharpness * relative))


class SlowTrace(Trace):
    name = ""

    def _at(self, formula, i, mode, sign):
        def both(values):
            return slow_and(self.name, values)

        def either(values):
            return -both([-v for v in values])

        if mode != "robustness":
            return super()._at(formula, i, mode, sign)
        match formula:
            case f.And(parts):
                return both([self.signal(part)[i] for part in parts])
            case f.Or(parts):
                return either([self.signal(part)[i] for part in parts])
            case f.Implies(left, right):
                return either([-self.signal(left)[i], self.signal(right)[i]])
            case f.Always(window, body):
                return both(self.signal(body)[self.window(i, window)[0]])
            case f.Eventually(window, body):
                return either(self.signal(body)[self.window(i, window)[0]])
            case f.Until(window, left, right):
                keep, goal = self.signal(left), self.signal(right)
                spans = [
                    (s, keep[s + 1 : i + 1] if window.past else keep[i:s]) for s in self.window(i, window)[0]
                ]
                return either([both([goal[s], both(kept)]) for s, kept in spans])
        return super()._at(formula, i, mode, sign)


@pytest.mark.parametrize("name", ["ag", "smooth"])
@pytest.mark.parametrize("seed", range(30))
def test_any_formula_matches_the_equations_and_is_sound(name, seed):
    rng = np.random.default_rng(seed)
    formula, size = random_formula(rng, LEAVES, 1 + seed % 3, 0.1), int(rng.integers(1, 24))
    grid = Grid(size, 0.1, np.cumsum(rng.choice([0.05, 0.1, 0.3], size)) if seed % 2 else None)
    rows = rng.normal(size=(3, size))
    slow = SlowTrace(grid.times, dict(zip(LEAVES, rows)))
    slow.name = name
    program = Program(SERIES, [Blended(Metric(name)).lower(formula)], LEAVES)
    for length in (size, 1):
        binding = program.bind(grid, lengths=length)
        binding.feed(rows)
        found = binding.run()[0][:length]
        np.testing.assert_allclose(found, slow.signal(formula)[:length], rtol=1e-9, atol=1e-13)
        traditional = Trace(grid.times, slow.values).signal(formula)[:length]
        np.testing.assert_array_equal(np.sign(found), np.sign(traditional))


@pytest.mark.parametrize("name", ["ag", "smooth"])
@pytest.mark.parametrize("seed", range(8))
def test_lanes_agree_with_float64_and_with_the_plans_verdict(name, seed):
    rng = np.random.default_rng(seed)
    formula, grid = random_formula(rng, LEAVES, 2, 0.1), Grid(20, 0.1)
    rows = empty(LANES, 3, grid.size)
    rows[:] = rng.normal(size=rows.shape)
    value = BlendedPlan(Metric(name)).lower(formula)
    lanes, single = (
        Program(layout, [value], LEAVES).bind(grid, lengths=grid.size) for layout in (LANES, SERIES)
    )
    lanes.feed(rows)
    single.feed(rows[:, :, 5].astype(float))
    found = lanes.run()[0][:, 5]
    np.testing.assert_allclose(found, single.run()[0][: grid.size], rtol=2e-3, atol=1e-5)
    planned = Trace(grid.times, dict(zip(LEAVES, rows[:, :, 5]))).signal(formula, "planned")
    np.testing.assert_array_equal(np.sign(found), np.sign(planned))


@pytest.fixture(params=["x[0] >= 0 and x[1] >= 0 and x[2] >= 0", "always x[0] >= 0"], scope="module")
def conjunction(request):
    """Of each row of three values, as users reach it: through `and`, or through a window."""
    mission = stlc.parse(f"signal x[3]\ntask {request.param}")

    def evaluate(metric, values, **options):
        values = np.atleast_2d(np.array(values, float))
        x = np.stack([np.roll(values, -shift, axis=1) for shift in range(3)], axis=2)
        return mission.robustness({"t": np.arange(3.0), "x": x}, metric=metric, **options)

    return evaluate


VALUES = np.random.default_rng(0).normal(0.5, 1, (300, 3))


@pytest.mark.parametrize("metric", ALL)
def test_sound_bounded_idempotent_and_commutative(conjunction, metric):
    found = conjunction(metric, VALUES)
    assert (np.sign(found) == np.sign(VALUES.min(1))).all()
    assert (VALUES.min(1) <= found).all() and (found <= VALUES.max(1)).all()
    np.testing.assert_allclose(conjunction(metric, VALUES[:, [1, 0, 2]]), found, rtol=1e-12)
    np.testing.assert_allclose(conjunction(metric, VALUES[:, [0, 0, 0]]), VALUES[:, 0], rtol=1e-12)


@pytest.mark.parametrize(("metric", "smooth"), [*zip(ALL, [True, False, True])])
def test_the_slope_where_a_unique_least_changes_sign(conjunction, metric, smooth):
    """Proposition 8.3 asks for 1 on both sides."""
    slopes = conjunction(metric, [[-1e-9, 1, 2], [1e-9, 1, 2]]) / [-1e-9, 1e-9]
    assert np.allclose(slopes, 1) == smooth


@pytest.mark.parametrize("level", [-2.0, 0.5])
def test_the_smooth_metric_has_no_corner_at_a_unique_least(conjunction, level):
    sweep = np.linspace(level + 0.01, level + 4, 2001)
    found = conjunction("smooth", np.column_stack([np.full_like(sweep, level), sweep, sweep * 0 + level + 1]))
    assert np.abs(np.diff(found, 2)).max() < 10 * (sweep[1] - sweep[0]) ** 2


@pytest.mark.parametrize(("metric", "slope"), [*zip(ALL, [0, 1 / 3, 1 / 3])])
@pytest.mark.parametrize("level", [-2.0, 0.5])
def test_shadow_lifting(conjunction, metric, slope, level):
    lifted = conjunction(metric, [level + 1e-6, level, level])[0]
    assert (lifted - level) / 1e-6 == pytest.approx(slope, abs=1e-4)


@pytest.mark.parametrize(("metric", "invariant"), [*zip(ALL, [True, False, True])])
def test_scale_invariance(conjunction, metric, invariant):
    assert np.allclose(conjunction(metric, 1e3 * VALUES), 1e3 * conjunction(metric, VALUES)) == invariant


def test_sharpness_tends_to_the_traditional_metric(conjunction):
    np.testing.assert_allclose(conjunction("smooth", VALUES, sharpness=1e9), VALUES.min(1), rtol=1e-6)


@pytest.mark.parametrize("metric", ALL)
def test_finite_and_sound_at_extreme_values(conjunction, metric):
    sizes = [0, 1e-300, 1e-20, 1, 1e20, 1.7e308]
    values = np.random.default_rng(1).choice([*sizes, *np.negative(sizes)], (2000, 3))
    found = conjunction(metric, values)
    assert np.isfinite(found).all() and (np.sign(found) == np.sign(values.min(1))).all()


@pytest.mark.parametrize("metric", ["ag", "smooth"])
def test_an_empty_cell_is_left_out(conjunction, metric):
    assert conjunction(metric, [1, np.nan, 2])[0] == pytest.approx(slow_and(metric, [1, 2]))


def test_bad_requests_are_refused():
    mission, trace = stlc.parse("signal x\ntask eventually always x > 0"), {"t": [0, 1], "x": [1, 2]}
    with pytest.raises(stlc.StlcError, match="no metric `soft`"):
        mission.robustness(trace, metric="soft")
    with pytest.raises(stlc.StlcError, match="sharpness"):
        mission.robustness(trace, metric="smooth", sharpness=0)
    with pytest.raises(stlc.StlcError, match="narrower window"):
        mission.robustness({"t": np.arange(2e5), "x": np.ones(200_000)}, metric="smooth")

import numpy as np
import pytest

from stlc.codegen.emit import KEY, LANES, SCALAR, SERIES
from stlc.codegen.float32 import from_origin, normals
from stlc.codegen.native import addresses, build, empty
from stlc.ir.calculus import gradient
from stlc.ir.enclosure import Enclosure
from stlc.ir.expr import ZERO, apply, evaluate, var, variables
from stlc.ir.operators import OPERATORS


def run(layout, leaves, outputs, values, scalars=None):
    scalars = scalars or {}
    samples = values.shape[1] // 16 if layout is LANES else values.shape[1]
    rows, out = empty(layout, len(leaves), samples), empty(layout, len(outputs), samples)
    rows[:] = values.reshape(rows.shape)
    kernel = build(layout, leaves, outputs, list(scalars))
    kernel(addresses(rows, out), np.array(list(scalars.values()), float), 0, samples)
    return out.reshape(len(outputs), -1)


@pytest.mark.parametrize("layout", [SCALAR, SERIES, LANES])
@pytest.mark.parametrize("name", OPERATORS)
def test_machine_code_matches_numpy(name, layout):
    leaves = variables("state", OPERATORS[name].arity)
    rng = np.random.default_rng(0)
    values = (
        (rng.normal(size=(len(leaves), 208)) * rng.choice([0.01, 1, 6], 208)).astype(np.float32).astype(float)
    )
    values[-1, :16] = np.arange(-8, 8)
    if name in ("exp2", "exponent"):
        values = np.abs(np.round(values)) + 1
    elif name != "atan2":
        values[0, -1] = np.nan
    with np.errstate(all="ignore"):
        expected = OPERATORS[name].value(*values)
    tolerance = 3e-5 if layout is LANES else 1e-14
    found = run(layout, leaves, [apply(name, *leaves)], values)[0]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 20)


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"frozen"}))
def test_derivatives_match_finite_differences(name):
    leaves = variables("state", OPERATORS[name].arity)
    point = np.random.default_rng(1).uniform(0.1, 0.9, (len(leaves), 20))
    output = apply(name, *leaves) * leaves[0]
    if name == "exp2":
        output = apply(name, leaves[0].apply("floor"))
    for axis, slope in enumerate(evaluate(gradient(output, leaves), dict(zip(leaves, point)))):
        nudge = 1e-6 * np.eye(len(leaves))[:, [axis]]
        above, under = (evaluate([output], dict(zip(leaves, point + side * nudge)))[0] for side in (1, -1))
        np.testing.assert_allclose(slope, (above - under) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("name", sorted(OPERATORS.keys() - {"exp2", "exponent", "frozen"}))
def test_intervals_hold_every_value_and_every_rate_along_a_line(name):
    arity, rng = OPERATORS[name].arity, np.random.default_rng(2)
    leaves, lows, highs, speeds = (variables(kind, arity) for kind in ("state", "low", "high", "speed"))
    start = rng.normal(size=(arity, 4000)) * rng.choice([0.5, 4], 4000)
    travel = rng.normal(size=start.shape) * rng.choice([0, 1e-3, 0.3, 5], start.shape)
    start[-1, ::3] = np.round(start[-1, ::3])
    given = dict(zip(lows + highs, [*np.minimum(start, start + travel), *np.maximum(start, start + travel)]))
    given |= zip(speeds, travel)
    output, enclosure = apply(name, *leaves), Enclosure(dict(zip(leaves, zip(lows, highs))))
    (rate,) = enclosure.rates([output], {leaf: (speed, speed) for leaf, speed in zip(leaves, speeds)})
    low, high, slowest, fastest = evaluate([*enclosure.of(output), *rate], given)

    points = start[:, None] + np.linspace(0, 1, 41)[:, None] * travel[:, None]
    (values,) = evaluate([output], dict(zip(leaves, points)))
    slack = 1e-9 * (1 + np.abs(values))
    with np.errstate(invalid="ignore"):
        assert not ((values < low - slack) | (values > high + slack)).any()
        changes, slack = np.diff(values, axis=0) * 40, 100 * slack[1:]
        assert not ((changes < slowest - slack) | (changes > fastest + slack)).any()
        short = (np.abs(travel).max(axis=0) < 0.01) & np.isfinite(values).all(axis=0)
        assert np.nanmedian((high - low)[short]) < 0.01
        assert np.nanmedian(np.broadcast_to(fastest - slowest, short.shape)[short]) < 1e-3


def test_slopes_stay_finite_at_a_norm_s_corner_and_in_a_branch_not_taken():
    x = var("state")
    slopes = [gradient(e, [x])[0] for e in ((x * x).apply("sqrt"), ZERO.below(x, (x - 1).apply("sqrt"), x))]
    assert evaluate(slopes, {x: 0.0}) == [0, 1]


def test_lanes_keep_centimetres_at_map_coordinates():
    x, offsets = var("state"), np.linspace(0, 1, 16)[None]
    (distance,) = from_origin([(x + x) / 2 - 5_400_000.25], [x])
    found = run(LANES, [x], [distance], offsets, {var("origin"): 5_400_000.0})
    np.testing.assert_allclose(found, offsets - 0.25, atol=1e-6)


def test_noise_is_standard_normal_and_independent():
    draws, other = (run(LANES, [], normals(4), np.empty((0, 160_000)), {KEY: key}) for key in (5, 6))
    neighbours = [np.roll(draws[:1], shift) for shift in (1, 16)]
    np.testing.assert_allclose(np.cov(np.vstack([draws, other, *neighbours])), np.eye(10), atol=0.015)
    np.testing.assert_allclose(np.quantile(draws, [0.001, 0.1587, 0.5, 0.9772]), [-3.09, -1, 0, 2], atol=0.03)

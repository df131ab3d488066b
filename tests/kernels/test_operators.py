import numpy as np
import pytest

from stlc.codegen.emit import KEY, LANES, SCALAR, SERIES
from stlc.codegen.float32 import from_origin, normals
from stlc.codegen.native import addresses, build, empty
from stlc.ir.calculus import gradient
from stlc.ir.enclosure import Enclosure
from stlc.ir.expr import ZERO, apply, data, evaluate, var, variables
from stlc.ir.fields.outline import OccupancyMap, Polygon
from stlc.ir.fields.table import Table
from stlc.ir.operators import LOOKUP_SLOPES, OPERATORS

RANDOM = np.random.default_rng(3)
KNOTS = np.sort(RANDOM.uniform(-6, 6, 40))
FIELDS = {
    "interp": {
        "curve": Table(KNOTS, [0], np.sin(KNOTS)[:, None]),
        "grid": Table(KNOTS, np.arange(-4, 5), np.sin(KNOTS[:, None] + np.arange(9))),
    },
    "distance": {
        "polygon": Polygon([[-3, -2], [4, -2], [0.5, 0.2], [5, 1], [0, 4], [-1, 0.3], [-4, 1]]),
        "map": OccupancyMap(RANDOM.random((9, 12)) > 0.3, 1, [-6, -4, 0]),
        "turned": OccupancyMap(RANDOM.random((9, 12)) > 0.2, 0.7, [-3, -4, 0.4]),
    },
}
BOUNDS = [name for name in OPERATORS if name.endswith(("_low", "_high"))]


def cases(*left_out):
    """Each operator's name, and for a lookup each field that it can read, as `distance:map`."""
    names = [name for name in OPERATORS if name not in (*left_out, "element")]  # small polygons test that one
    return [f"{name}:{field}".strip(":") for name in names for field in FIELDS.get(name.split("_")[0], [""])]


def applied(case):
    """The operator's name, its variables, and the operator on those."""
    name, _, field = case.partition(":")
    first = [data(FIELDS[name.split("_")[0]][field])] if field else []
    leaves = variables("state", OPERATORS[name].arity - len(first))
    return name, leaves, apply(name, *first, *leaves)


def run(layout, leaves, outputs, values, scalars=None):
    scalars = scalars or {}
    samples = values.shape[1] // 16 if layout is LANES else values.shape[1]
    rows, out = empty(layout, len(leaves), samples), empty(layout, len(outputs), samples)
    rows[:] = values.reshape(rows.shape)
    kernel = build(layout, leaves, outputs, list(scalars))
    kernel(addresses(rows, out), np.array(list(scalars.values()), float), 0, samples)
    return out.reshape(len(outputs), -1)


@pytest.mark.parametrize("layout", [SCALAR, SERIES, LANES])
@pytest.mark.parametrize("case", cases())
def test_machine_code_matches_numpy(case, layout):
    name, leaves, output = applied(case)
    rng = np.random.default_rng(0)
    values = (
        (rng.normal(size=(len(leaves), 208)) * rng.choice([0.01, 1, 6], 208)).astype(np.float32).astype(float)
    )
    values[-1, :16] = np.arange(-8, 8)
    if name in ("exp2", "exponent"):
        values = np.abs(np.round(values)) + 1
    elif name != "atan2":
        values[0, -1] = np.nan
    if name in BOUNDS:
        values = np.sort(values.reshape(2, 2, -1), axis=1).reshape(4, -1)
    # One point at a time, so that a lookup runs as plain Python.
    expected = [evaluate([output], dict(zip(leaves, point)))[0] for point in values.T]
    tolerance = 3e-5 if layout is LANES else 1e-14
    found = run(layout, leaves, [output], values)[0]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance / 20)


@pytest.mark.parametrize("case", cases("frozen", *LOOKUP_SLOPES, *BOUNDS))
def test_derivatives_match_finite_differences(case):
    name, leaves, output = applied(case)
    point = np.random.default_rng(1).uniform(0.1, 0.9, (len(leaves), 20))
    output = output * leaves[0]
    if name == "exp2":
        output = apply(name, leaves[0].apply("floor"))
    for axis, slope in enumerate(evaluate(gradient(output, leaves), dict(zip(leaves, point)))):
        nudge = 1e-6 * np.eye(len(leaves))[:, [axis]]
        above, under = (evaluate([output], dict(zip(leaves, point + side * nudge)))[0] for side in (1, -1))
        np.testing.assert_allclose(slope, (above - under) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("case", cases("exp2", "exponent", "frozen", *BOUNDS))
def test_intervals_hold_every_value_and_every_rate_along_a_line(case):
    name, leaves, output = applied(case)
    arity, rng = len(leaves), np.random.default_rng(2)
    lows, highs, speeds = (variables(kind, arity) for kind in ("low", "high", "speed"))
    start = rng.normal(size=(arity, 4000)) * rng.choice([0.5, 4], 4000)
    travel = rng.normal(size=start.shape) * rng.choice([0, 1e-3, 0.3, 5], start.shape)
    start[-1, ::3] = np.round(start[-1, ::3])
    given = dict(zip(lows + highs, [*np.minimum(start, start + travel), *np.maximum(start, start + travel)]))
    given |= zip(speeds, travel)
    enclosure = Enclosure(dict(zip(leaves, zip(lows, highs))))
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
        if name not in LOOKUP_SLOPES:  # these count as jumping wherever they change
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


def test_lanes_keep_centimetres_in_a_lookup_at_map_coordinates():
    point, origins = variables("state", 2), dict(zip(variables("origin", 2), (600_000.0, 5_400_000.0)))
    square = Polygon(np.array([[0.25, -9], [9, -9], [9, 9], [0.25, 9]]) + list(origins.values()))
    offsets = np.linspace([0, 0], [1, 1], 16).T
    found = run(LANES, point, from_origin([apply("distance", data(square), *point)], point), offsets, origins)
    np.testing.assert_allclose(found[0], offsets[0] - 0.25, atol=1e-6)


def test_noise_is_standard_normal_and_independent():
    draws, other = (run(LANES, [], normals(4), np.empty((0, 160_000)), {KEY: key}) for key in (5, 6))
    neighbours = [np.roll(draws[:1], shift) for shift in (1, 16)]
    np.testing.assert_allclose(np.cov(np.vstack([draws, other, *neighbours])), np.eye(10), atol=0.015)
    np.testing.assert_allclose(np.quantile(draws, [0.001, 0.1587, 0.5, 0.9772]), [-3.09, -1, 0, 2], atol=0.03)

"""Tables, polygons and maps as data, against brute force."""

import numpy as np
import pytest
from matplotlib.path import Path

import stlc.codegen.lookups  # noqa: F401  (long arrays then run as machine code)
from stlc.codegen.emit import LANES, emit
from stlc.ir.calculus import gradient
from stlc.ir.expr import apply, data, kinds, variables
from stlc.ir.fields.outline import OccupancyMap, Polygon
from stlc.ir.fields.table import Table
from stlc.ir.operators import OPERATORS


def at(name, field, points):
    """The value and the two derivatives."""
    return np.array(
        [OPERATORS[name + part].value(field, *np.transpose(points)) for part in ("", "_dx", "_dy")]
    )


def over(name, field, lows, highs):
    """The same three, each as a low and a high."""
    (left, bottom), (right, top) = np.transpose(lows), np.transpose(highs)
    names = [[name + part + end for end in ("_low", "_high")] for part in ("", "_dx", "_dy")]
    return np.array([[OPERATORS[op].value(field, left, right, bottom, top) for op in pair] for pair in names])


def to_cells(free, points):
    """The signed distance, by trying every cell of the grid and of an occupied rim."""
    padded = np.pad(free, 1)
    centres = np.argwhere(np.ones_like(padded))[:, ::-1] - 0.5
    gaps = np.linalg.norm(np.maximum(abs(points[:, None] - centres) - 0.5, 0), axis=2)
    beyond = (points < 0).any(axis=1) | (points > free.shape[::-1]).any(axis=1)
    return np.where(beyond, 0, gaps[:, ~padded.ravel()].min(axis=1)) - gaps[:, padded.ravel()].min(axis=1)


def to_edges(ring, points):
    edges, ways = np.roll(ring, -1, axis=0) - ring, points[:, None] - ring
    shares = ((ways * edges).sum(axis=2) / (edges**2).sum(axis=1)).clip(0, 1)
    distance = np.linalg.norm(ways - shares[..., None] * edges, axis=2).min(axis=1)
    return np.where(Path(ring).contains_points(points), distance, -distance)


def random_grid(rng):
    free = rng.random(rng.integers(1, [12, 130])) > rng.choice([0, 0.01, 0.2, 0.5, 0.9])
    free[0, 0] = True
    return free.T if rng.random() < 0.5 else free


def random_star(rng):
    count = rng.choice([4, 7, 60, 300])
    angles = (np.arange(count) + rng.uniform(0, 0.9, count)) * 2 * np.pi / count
    return np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(1, 9, (count, 1))


@pytest.mark.parametrize("seed", range(12))
def test_the_distance_in_a_map_is_exact(seed):
    rng = np.random.default_rng(seed)
    free = random_grid(rng)
    points = rng.uniform(-3, np.add(free.shape[::-1], 3), (600, 2))
    points[::2] = np.round(points[::2] * 2) / 2  # on walls and corners, and halfway between them
    origin, angle = rng.choice([0, 5e6]) * rng.random(2), rng.choice([0, 1.0])
    grid = OccupancyMap(free, 0.05, [*origin, angle])
    turned = (points @ [1, 1j]) * np.exp(1j * angle) * 0.05
    distance, *slopes = at("distance", grid, origin + np.column_stack([turned.real, turned.imag]))
    np.testing.assert_allclose(distance, 0.05 * to_cells(free, points), atol=1e-8 if origin.any() else 1e-13)
    np.testing.assert_allclose(np.hypot(*slopes), 1)
    assert grid.count_walls() == len(grid.walls())


@pytest.mark.parametrize("seed", range(12))
def test_the_distance_into_a_polygon_is_exact(seed):
    rng = np.random.default_rng(seed)
    ring = random_star(rng)[:: rng.choice([1, -1])]
    # Points square to the end of an edge are equally near to it and to the next one.
    normals = (np.roll(ring, -1, axis=0) - ring) @ [[0, 1], [-1, 0]]
    points = np.vstack([rng.uniform(-10, 10, (500, 2)), ring, ring + 0.01 * normals, ring - 0.01 * normals])
    np.testing.assert_allclose(at("distance", Polygon(ring), points)[0], to_edges(ring, points), atol=1e-12)


def test_a_point_that_has_run_away_is_far_outside():
    points = [[1e30, 0], [0, -1e200], [np.inf, 1], [np.nan, 1]]
    found = at("distance", Polygon([[0, 0], [1, 0], [0, 1]]), points)[0]
    np.testing.assert_allclose(found, [-1e30, -1e200, -np.inf, np.nan])


@pytest.mark.parametrize("seed", range(16))
def test_bounds_hold_everywhere_in_a_box_and_beat_the_half_diagonal(seed):
    rng = np.random.default_rng(seed)
    field = Polygon(random_star(rng)) if seed % 2 else OccupancyMap(random_grid(rng), 1, [0, 0, seed % 4])
    lows = rng.uniform(field.box[0] - 2, field.box[1] + 1, (600, 2))
    sizes = rng.choice([0, 0.01, 0.25, 1, 5], lows.shape)
    lows[::2] = np.round(lows[::2] * 4) / 4
    bounds = over("distance", field, lows, lows + sizes)
    shares = np.vstack([rng.random((40, 2)), [[0, 0], [0, 1], [1, 0], [1, 1]]])
    found = at("distance", field, (lows + shares[:, None] * sizes).transpose(1, 0, 2))
    assert (bounds[:, :1] - 1e-9 <= found).all() and (found <= bounds[:, 1:] + 1e-9).all()
    assert (bounds[0, 1] - bounds[0, 0] <= np.hypot(*sizes.T) + 1e-9).all()


def test_the_gradient_s_bounds_are_exact_along_a_wall_and_shrink_at_a_corner():
    free = np.ones((60, 200), bool)
    free[20:30, 20:180] = False
    grid = OccupancyMap(free, 1, [0, 0, 0])
    for low, high in [([20, 30.2], [180, 31]), ([50, 29], [120, 32]), ([20, 31], [20.1, 31.1])]:
        values, *slopes = over("distance", grid, low, high).tolist()
        assert values == pytest.approx([low[1] - 30, high[1] - 30])
        assert slopes == [[0, 0], [1, 1]]
    for size in (0.1, 0.01, 0.001):
        for low in ([181, 31], [180 - size / 2, 31]):
            assert np.ptp(over("distance", grid, low, np.add(low, size))[1:], axis=1).max() < size


def test_a_disc_passes_a_corridor_one_cell_wide():
    corridor = OccupancyMap(np.ones((1, 50), bool), 1, [-0.5, -0.5, 0])
    assert over("distance", corridor, [0.5, -0.1], [48.5, 0.1])[0, 0] == pytest.approx(0.4)


def test_a_table_is_bilinear_and_its_bounds_are_reached():
    rng = np.random.default_rng(0)
    xs, ys, heights = np.cumsum(rng.uniform(0.1, 1, 13)), np.arange(7.0), rng.normal(size=(13, 7))
    table, points = Table(xs, ys, heights), rng.uniform(-1, 9, (300, 2))
    expected = [np.interp(x, xs, [np.interp(y, ys, row) for row in heights]) for x, y in points]
    np.testing.assert_allclose(at("interp", table, points)[0], expected, atol=1e-13)
    for low, high in [*zip(points, points[:40] + rng.choice([0.1, 3], (40, 2))), ([-99, -99], [99, 99])]:
        near = [np.r_[knots, knots - 1e-10, -99, 99].clip(*ends) for knots, *ends in zip((xs, ys), low, high)]
        found = at("interp", table, np.stack(np.meshgrid(*near), axis=-1)).reshape(3, -1)
        extremes = np.column_stack([found.min(axis=1), found.max(axis=1)])
        np.testing.assert_allclose(over("interp", table, low, high), extremes, atol=1e-7)


def test_code_does_not_depend_on_the_data_and_one_call_gives_the_gradient_too():
    point = variables("state", 2)

    def code(field):
        distance = apply("distance", data(field), *point)
        assert kinds(distance) == {"state"}
        outputs = dict(enumerate([distance, *gradient(distance, point)], 2))
        return emit(LANES, dict(zip(point, range(2))), {}, [], outputs).text

    triangle = code(Polygon([[0, 0], [1, 0], [0, 1]]))
    assert triangle == code(OccupancyMap(np.eye(500), 1, [0, 0, 0]))
    assert triangle.count("call void") == 1

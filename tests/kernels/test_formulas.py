import numpy as np
import pytest
from reference import Trace, random_formula
from replay import Instants

from stlc.codegen.emit import LANES, SERIES
from stlc.codegen.native import empty
from stlc.ir import formula as f
from stlc.ir.dense_time import DenseTime
from stlc.ir.expr import ZERO, const, variables, walk
from stlc.ir.semantics import Planned, Robustness, Verdict, prev
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program

LEAVES = variables("signal", 3)


@pytest.mark.parametrize("seed", range(120))
def test_every_semantics_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    formula = random_formula(rng, LEAVES, 1 + seed % 3, 0.1)
    size = int(rng.integers(1, 40))
    stamps = np.cumsum(rng.choice([0.05, 0.1, 0.3], size)) if seed % 2 else None
    grid = Grid(size, 0.1, stamps)
    rows = rng.integers(-4, 5, (3, size)) / 2
    if seed % 5 < 2:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    trace = Trace(grid.times, dict(zip(LEAVES, rows)))
    program = Program(SERIES, [kind().lower(formula) for kind in (Robustness, Verdict, Planned)], LEAVES)
    for length in (size, 1):
        binding = program.bind(grid, lengths=length)
        binding.feed(rows)
        robustness, verdict, planned = (row[:length] for row in binding.run())
        np.testing.assert_array_equal(robustness, trace.signal(formula)[:length])
        np.testing.assert_array_equal(np.sign(verdict), trace.signal(formula, "verdict")[:length])
        np.testing.assert_array_equal(planned, trace.signal(formula, "planned")[:length])


@pytest.mark.parametrize("seed", range(30))
def test_each_lane_matches_the_reference(seed):
    rng = np.random.default_rng(seed)
    formula, grid = random_formula(rng, LEAVES, 3, 0.1), Grid(25, 0.1)
    rows = empty(LANES, 3, grid.size)
    rows[:] = rng.integers(-8, 9, rows.shape) / 4
    binding = Program(LANES, [Planned().lower(formula)], LEAVES).bind(grid, lengths=grid.size)
    binding.feed(rows)
    (found,) = binding.run()
    for lane in (0, 7, 15):
        expected = Trace(grid.times, dict(zip(LEAVES, rows[:, :, lane]))).signal(formula, "planned")
        np.testing.assert_array_equal(found[:, lane], expected)


@pytest.mark.parametrize("seed", range(8))
def test_a_rolled_formula_has_the_robustness_of_the_one_written_out(seed):
    rng, grid = np.random.default_rng(seed), Grid(20, 0.1)

    def member(shape):
        x, y = (LEAVES[i] for i in rng.permutation(3)[:2])
        a, b = (const(float(each)) for each in rng.integers(2, 9, 2) / 4 + 0.1)
        disc = f.Compare((x - a) * (x - a) + (y + b) * (y + b), ">=", const(0.25))
        return [
            disc,
            f.Or((f.Compare(x, "<", a), f.Compare(y * b, ">", a))),
            f.Compare(prev(x), "<=", a * y),
        ][shape]

    join = (f.And, f.Or)[seed % 2]
    formula = f.Eventually(f.Window(0, 0.2), join(tuple(member(shape) for shape in rng.integers(3, size=70))))
    rolled, rows = Planned(rolled=True).lower(formula), rng.normal(size=(3, grid.size))
    assert any(expr.op == "fold" for expr in walk([rolled]))
    found = Program(SERIES, [rolled], LEAVES).bind(grid, rows, grid.size).run()[0][: grid.size]
    np.testing.assert_allclose(found, Trace(grid.times, dict(zip(LEAVES, rows))).signal(formula, "planned"))


A, B = (f.Compare(leaf, ">=", ZERO) for leaf in LEAVES[:2])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (f.And((A, B)), [(3, 4), (8, 8.5)]),
        (f.Or((A, B)), [(0, 5), (6, 10)]),
        (f.Eventually(f.Window(1, 2), B), [(1, 4), (6, 7.5)]),
        (f.Eventually(f.Window(1, 2, past=True), B), [(4, 7), (9, 10)]),
        (f.Always(f.Window(0, 1.5), A), [(0, 2.5), (6, 8.5)]),
        (f.Always(f.Window(0, 1.5, past=True), A), [(0, 4), (7.5, 10)]),
        (f.Always(f.Window(), A), [(6, 10)]),
        (f.Until(f.Window(), A, B), [(0, 5), (6, 8.5)]),
        (f.Until(f.Window(1, 2), A, B), [(1, 3), (6, 7.5)]),
        (f.Until(f.Window(1, 2, past=True), A, B), [(4, 4), (9, 10)]),
        (f.Release(f.Window(0, 3), B, A), [(0, 4), (6, 8.5)]),
        (f.Previous(B), [(4, 6), (9, 9.5)]),
    ],
)
def test_dense_time_gives_the_intervals_worked_out_by_hand(formula, expected):
    holding = {A: [(0, 4), (6, 10)], B: [(3, 5), (8, 8.5)]}
    found = DenseTime(10, 1.0, lambda leaf: list(holding[leaf])).times(formula)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("seed", range(150))
def test_dense_time_matches_a_fine_grid_away_from_the_edges(seed):
    rng, times = np.random.default_rng(seed), np.arange(1201) / 100

    def part(depth):
        start = rng.choice([0, 0, 1, 2])
        window = f.Window(start, start + rng.choice([1, 3, np.inf]), past=rng.random() < 0.3)
        if depth == 0:
            return (A, B)[rng.integers(2)]
        left, right = part(depth - 1), part(rng.integers(depth))
        options = [
            f.And((left, right)),
            f.Or((left, right)),
            f.Always(window, left),
            f.Eventually(window, left),
        ]
        options += [f.Until(window, left, right), f.Not(f.Until(window, f.Not(left), f.Not(right)))]
        return options[rng.integers(len(options))]

    # No two edges have the same fraction, so whole delays never make them touch.
    edges = rng.integers(12, size=12) + rng.permutation(12) / 13 + 0.04
    holding = {leaf: np.sort(own).reshape(-1, 2) for leaf, own in zip((A, B), np.split(edges, 2))}
    holding[A][0, 0], holding[B][-1, -1] = 0, 12
    signs = [
        np.searchsorted(own.ravel() + np.tile([-1e-9, 1e-9], 3), times) % 2 - 0.5 for own in holding.values()
    ]
    formula = part(1 + seed % 3)
    expected = Instants(times, dict(zip(LEAVES, signs)), 100).holds(formula)
    dense = DenseTime(12, 1.0, lambda leaf: list(map(tuple, holding[leaf])))
    for index in np.flatnonzero(abs(times % 1 * 13 % 1 - 0.5) > 0.4)[::3]:
        if index % 100:
            assert dense.holds(f.normal_form(formula), times[index]) == expected[index], times[index]

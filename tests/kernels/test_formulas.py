import numpy as np
import pytest
from reference import Trace, random_formula

from stlc.codegen.emit import LANES, SERIES
from stlc.codegen.native import empty
from stlc.ir.expr import variables
from stlc.ir.semantics import Planned, Robustness, Verdict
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

"""The parts of refinement on their own: the choice of witnesses, one refinement, and one move."""

import numpy as np
import pytest

import stlc
from stlc.ir.formula import comparisons
from stlc.planning.run import Run
from stlc.solvers.auto.ilqr.active_set import Rigour
from stlc.solvers.auto.ilqr.witnesses import Ban
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Worker

SAMPLED = "horizon 8 step 1 state x = 0 input u dynamics { next x = u } minimize integral(u^2) "
FLOWING = "horizon 8 step 1 state x = 0 input u dynamics { x' = u } minimize integral(u^2) "
HILLS = [0, 1, 3, 1, 0, -2, 0, 4, 0]
TUNING = Tuning()


def worker_and_path(text, inputs):
    """The path is the one that these inputs give."""
    run = Run(stlc.parse(text).instance())
    plan = run.confirm(np.reshape(inputs, (run.problem.steps, -1)).astype(float))
    return Worker(run, TUNING), run.instance.path_of(plan.trace)


def witnesses(worker, choice):
    """The times at which each comparison is needed. A half stands for the stretch between two samples."""
    trees, sources = worker.refiner.selector.trees, worker.instance.model.requirements.sources
    return {
        comparisons(sources[clause])[0].text: (np.flatnonzero(cells) / trees.stride).tolist()
        for clause, cells in zip(trees.leaves, choice.needed)
        if cells.any()
    }


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("eventually x >= 2", {"x >= 2": [7]}),
        ("eventually[0, 5] x >= 2", {"x >= 2": [2]}),
        ("eventually[3, 6] x >= 2", {"x >= 2": [3]}),  # it holds nowhere, and comes closest there
        ("(eventually x >= 5) or (eventually x <= -1)", {"x <= -1": [5]}),
        ("eventually x == 2.8", {"x == 2.8": [2]}),
        ("eventually always[0, 2] x >= 0.5", {"x >= 0.5": [1, 2, 3]}),
        ("x >= -1 until x >= 2", {"x >= -1": [0, 1], "x >= 2": [2]}),  # the higher hill is past the dip
        ("eventually (x <= -1 and once x >= 2)", {"x <= -1": [5], "x >= 2": [2]}),
        ("always[0, 4] eventually[0, 4] x >= 2", {"x >= 2": [2, 7]}),
    ],
)
def test_the_witnesses_are_where_a_formula_holds_best(formula, expected):
    worker, path = worker_and_path(SAMPLED + f"task {formula}", HILLS[1:])
    assert witnesses(worker, worker.refiner.choose(path)) == expected


def test_a_ban_gives_the_next_best_witness():
    worker, path = worker_and_path(SAMPLED + "task eventually x >= 2", HILLS[1:])
    (clause,) = worker.refiner.selector.trees.leaves
    assert witnesses(worker, worker.refiner.choose(path, ban=Ban(clause, slice(6, 9)))) == {"x >= 2": [2]}


def test_in_continuous_time_a_dwell_needs_the_stretches_between_its_samples():
    worker, path = worker_and_path(FLOWING + "task eventually always[0, 2] x >= 0.5", np.diff(HILLS))
    assert witnesses(worker, worker.refiner.choose(path)) == {"x >= 0.5": [1, 1.5, 2, 2.5, 3]}


def test_an_arrival_is_the_first_sample_at_which_its_goal_holds():
    worker, path = worker_and_path(SAMPLED + "+ time_to(x >= 2)", HILLS[1:])
    assert worker.refiner.choose(path).arrivals == (2,)


def refined(worker, path):
    rough = worker.refine(path, Rigour(), TUNING.fresh).optimum
    return worker.settle(rough, rough.rigour, TUNING.polish).optimum


def test_a_refinement_reaches_the_least_norm_inputs():
    text = """horizon 2 step 0.1 state x = 0 state v = 0 input u dynamics { x' = v  v' = u }
    limit final(x) == 3 and final(v) == 0 minimize integral(u^2)"""
    worker, path = worker_and_path(text, np.random.default_rng(0).normal(size=20))
    optimum = refined(worker, path)
    effects = 0.1 * np.array([2 - 0.1 * np.arange(20) - 0.05, np.ones(20)])  # of each input on x and v
    best = np.linalg.lstsq(effects, [3, 0])[0]
    assert optimum.feasible and optimum.cost == pytest.approx(0.1 * best @ best, rel=1e-6)
    np.testing.assert_allclose(worker.instance.trace_of(optimum.path)[2, :-1], best, atol=1e-4)


def test_a_refinement_stops_at_a_bound_that_binds():
    """The cost wants u = 3 throughout. The bound on x leaves it 1 for each of eight steps."""
    text = FLOWING.replace("u^2", "(u - 3)^2") + "task always x <= 8"
    optimum = refined(*worker_and_path(text, np.zeros(8)))
    assert optimum.feasible and optimum.cost == pytest.approx(8 * 2**2, rel=1e-5)


def test_a_refinement_that_cannot_succeed_says_so():
    worker, path = worker_and_path(FLOWING + "limit abs(u) <= 1 task eventually x >= 9", np.zeros(8))
    assert not worker.refine(path, Rigour(), TUNING.fresh).optimum.feasible


def test_a_move_passes_a_round_obstacle_on_its_cheaper_side():
    text = """horizon 4 step 0.1 state p = [0, 0] input u[2] dynamics { p' = u } margin 0.01
    task always norm(p - [2, 0.3]) >= 0.5 task eventually norm(p - [4, 0]) <= 0.1
    minimize integral(dot(u, u))"""
    worker, path = worker_and_path(text, np.repeat([[1, 0.6], [1, -0.6]], 20, axis=0))
    above = worker.refine(path, Rigour(), TUNING.fresh).optimum
    below = worker.improve(above, key=0, effort=1, thorough=False).optimum
    heights = [worker.instance.trace_of(each.path)[1, 20] for each in (above, below)]
    assert heights[0] > 0.7 and heights[1] < -0.1 and below.cost < above.cost

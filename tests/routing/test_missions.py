"""Whole missions that only the planner solves."""

from pathlib import Path

import pytest
from generators import kinds

import stlc
from stlc import compiler
from stlc.planning.run import Options
from stlc.solution import Solution
from stlc.solvers.auto.options import Tuning

ROOT = Path(__file__).parents[2]

FIRST_PLANS = [
    "doorpuzzle_1",
    "keymaze_10",
    "gcs_maze_50",
    "wall_2",
    "mapf_20",
    "fleet_8",
    "office",
    "quadrotor_house",
]


def briefly(mission, threads=1):
    options = Options(threads=threads, tuning=Tuning(most_effort=0.8))
    solution = Solution.of(compiler.solve(mission.instance(), options))
    assert solution.status == "satisfied"
    return solution


@pytest.mark.parametrize("name", FIRST_PLANS)
def test_a_hard_mission_gets_a_plan_that_check_accepts(name):
    mission = stlc.load(ROOT / "specs" / "hard" / f"{name}.stl")
    solution = mission.solve(first=True, threads=1)
    assert solution.status == "satisfied"
    if name in ("doorpuzzle_1", "wall_2", "office"):  # `check` takes long to compile the others
        assert mission.check(solution.trajectory).verdict != "violated"


@pytest.mark.parametrize(("name", "best"), [("stairwell", 0.8063), ("tsp_wi29", 26.94)])
def test_the_plan_is_near_the_best_known(name, best):
    assert briefly(stlc.load(ROOT / "specs" / "hard" / f"{name}.stl")).cost <= 1.01 * best


@pytest.mark.parametrize(
    ("kind", "seed"),
    [(kinds.maze, 0), (kinds.keys, 12), (kinds.tour, 18), (kinds.deliveries, 24), (kinds.lanes, 35)],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_a_random_mission_with_a_solution_gets_a_plan(kind, seed):
    assert stlc.parse(kinds.generate(kind, seed).text).solve(first=True, threads=1).status == "satisfied"


@pytest.mark.parametrize("horizon", [16, 80])
def test_the_least_time_does_not_depend_on_the_horizon(horizon):
    """Round a wall to (0, 4) by (3, 0) and (3, 1): 3 + 1 + 3√2, less the goal's radius."""
    mission = stlc.parse(f"""horizon {horizon} step 0.1
        state p = [0, 0] input u[2] limit norm(u) <= 1 dynamics {{ p' = u }}
        task always not ([-9, 0.0001] <= p <= [3, 1])
        task eventually norm(p - [0, 4]) <= 0.2
        minimize time_to(norm(p - [0, 4]) <= 0.2)""")
    assert briefly(mission).cost == pytest.approx(8.15, abs=0.051)  # the next sample, or the one after


def test_the_threads_do_not_change_the_plan():
    mission = stlc.parse(kinds.generate(kinds.keys, 11).text)
    assert (briefly(mission).inputs == briefly(mission, threads=2).inputs).all()

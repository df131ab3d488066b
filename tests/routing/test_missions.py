"""Whole missions that only the planner solves."""

from pathlib import Path

import pytest
from generators import kinds
from replay import faults_of

import stlc
from stlc import compiler
from stlc.planning.run import Options, Run
from stlc.solution import Solution
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.pool import Pool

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
def test_a_hard_mission_gets_a_plan(name):
    mission = stlc.load(ROOT / "specs" / "hard" / f"{name}.stl")
    solution = mission.solve(first=True, threads=1)
    assert solution.status == "satisfied"
    if name in ("wall_2", "office"):  # the slow semantics take long on the others
        assert not faults_of(solution)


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


HALL = """horizon 60 step 0.5
state p = [1, 1] input u[2] limit norm(u) <= 1 and 0 <= p <= 10 dynamics { p' = u }
let within(box) = box[0] <= p[0] <= box[1] and box[2] <= p[1] <= box[3]
let door = within([5.8, 6.4, -1, 2])
let key = norm(p - [1, 9]) <= 0.2
task always not within([6, 6.2, 2, 11])
task eventually norm(p - [9, 1]) <= 0.2
"""


@pytest.mark.parametrize(
    "rule",
    ["not door until key", "always (door implies once key)", "(not door until key) or always not door"],
)
def test_a_key_is_fetched_however_the_rule_is_spelled(rule):
    """Up to the key, down to the wall's end, and on: 7.8 + 8.4 + 3."""
    plan = briefly(stlc.parse(f"{HALL} task {rule} minimize integral(norm(u))"))
    assert plan.cost == pytest.approx(19.2, abs=0.2)


def test_a_key_that_no_door_needs_is_left():
    rule = "always (within([8, 9, 8, 9]) implies once key)"
    assert briefly(stlc.parse(f"{HALL} task {rule} minimize integral(norm(u))")).cost == pytest.approx(
        7.8, abs=0.05
    )


def test_a_robot_waits_for_a_door_and_does_not_slip_through_its_seam():
    """The door opens at 30, and the goal's edge is 3 from there."""
    plan = briefly(
        stlc.parse(f"{HALL} task always[0, 30] not door minimize time_to(norm(p - [9, 1]) <= 0.2)")
    )
    assert 33 <= plan.cost <= 33.5


def test_no_thread_borrows_the_worker_that_takes_in_outcomes():
    pool = Pool(Run(stlc.parse(HALL).instance(), Options(threads=2)), Tuning())
    used = []
    list(pool.run([lambda worker: used.append(worker)] * 4, threaded=True, budget=1))
    assert len(used) == 4 and pool.lead not in used

"""Small missions whose optimum is known in closed form, one for each way of writing a cost or a limit."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

import stlc

LINE = "horizon 4 step 0.1 state x = 0 input u dynamics { x' = u } "
BOUNDED = LINE + "limit abs(u) <= 5 "
MASS = "horizon 10 step 0.1 state x = 0 state v = 0 input u dynamics { x' = v  v' = u } "
ENERGY = " minimize integral(u^2)"
OPTIMA = {
    "an input with no bounds": (LINE + "task eventually x >= 4000" + ENERGY, 4e6),
    "microns": (LINE + "limit abs(u) <= 1e-5 task eventually x >= 4e-6" + ENERGY, 4e-12),
    "map coordinates": (BOUNDED.replace("x = 0", "x = 5400000") + "task eventually x >= 5400004" + ENERGY, 4),
    "fuel, and equalities": (
        MASS + "limit abs(u) <= 1 and final(v) == 0 and final(x) == 9 minimize integral(abs(u))",
        2,
    ),
    "an equality that the dynamics keep": (
        "horizon 4 step 0.1 state p = [2, 0] input w limit norm(p) == 2 dynamics { p' = w * [-p[1], p[0]] } "
        "task eventually p[0] <= -1 minimize integral(w^2)",
        (2 * math.pi / 3) ** 2 / 4,
    ),
    "an equality that the inputs must keep": (
        "horizon 4 step 0.1 state x = [0, 0] state v = [0, 0] input u[2] dynamics { x' = v  v' = u } "
        "limit x[1] == 2 * x[0] task eventually x[0] >= 3 minimize integral(dot(u, u))",
        (1 + 2**2) * 3 * 3**2 / 4**3,
    ),
    "an equality that shares out a load": (
        "horizon 6 step 1 state x = 0 input g[2] dynamics { next x = x + g[0] } "
        "limit sum(g) == 3 minimize integral(g[0]^2 + 2 * g[1]^2)",
        6 * (2**2 + 2 * 1**2),
    ),
    "a peak": (BOUNDED + "task eventually x >= 2 minimize -rho(always abs(u) <= 0)", 0.5),
    "a budget": (BOUNDED + "limit integral(u^2) <= 1 minimize -final(x)", -2),
    "a cost that is not a sum": (BOUNDED + "task eventually x >= 4 minimize sqrt(integral(u^2))", 2),
    "a guard on the time that ties in a strict comparison": (
        "horizon 30 step 1 state x = 0 input u limit abs(u) <= 5 limit t >= 10 implies u <= 0 "
        "dynamics { next x = 0.95 * x + u } task always (mod(t, 10) == 0 and t > 0 implies x >= 10)" + ENERGY,
        100 / sum(0.95 ** (2 * age) for age in range(20, 30)),
    ),
    "a guard on the time that looks easier than what it guards": (
        "horizon 20 step 1 state x = 0 input u dynamics { next x = u } "
        "task always (t > 0 implies x >= prev(x) + 1)" + ENERGY,
        sum(count**2 for count in range(21)),
    ),
    "a guard of a limit that holds to rounding": (
        "horizon 1 step 0.1 state x = 0 input u dynamics { next x = x + u } "
        "limit t > 0.3 implies u == 0 limit t - 0.3 <= 0 or u <= 0 task eventually x >= 4" + ENERGY,
        4 * 0.1,
    ),
    "a strict guard that just reaches the margin": (
        "horizon 4 step 1 state x = 0 input u dynamics { next x = x + u } "
        "task always (t >= 4 implies x >= 3) margin 1" + ENERGY,
        4,
    ),
    "an edge of a constant in the cost": (
        LINE + "param k = 1 task eventually x >= 4" + ENERGY + " + max(0, rho(rise(k > 0)))",
        4,
    ),
    "a deadline as a limit": (BOUNDED + "limit time_to(x >= 2) <= 1.001" + ENERGY, 4),
    "time against energy": (BOUNDED + "minimize time_to(x >= 2) + integral(u^2)", 4),
    "a rate limit": (BOUNDED + "limit abs(u - prev(u)) <= 0.1 task u <= 0 minimize -final(x)", -7.8),
    "own margins": (BOUNDED + "task a = eventually x >= 1 task b = always x <= 9 margin a = 1" + ENERGY, 1),
    "rho in a task": (BOUNDED + "task rho(eventually x >= 1) >= 1" + ENERGY, 1),
    "a guard": (BOUNDED + "task always (exact(t >= 1.95) implies x >= 1) margin 1" + ENERGY, 4 / 2 * 1.0),
    "the past": (BOUNDED + "task eventually (x >= 1 and once x <= -0.5)" + ENERGY, 1),
    "release": (BOUNDED + "task not (x <= 2 until[2, 4] x >= -9)" + ENERGY, 4 / 1.9),
}


@pytest.mark.parametrize("name", OPTIMA)
def test_closed_form_optimum(name):
    text, optimum = OPTIMA[name]
    solution = stlc.parse(text).solve()
    assert solution.status == "satisfied"
    assert solution.cost == pytest.approx(optimum, rel=0.01, abs=0)


def test_with_no_cost_robustness_is_maximised():
    solution = stlc.parse(BOUNDED + "task always x <= 3 task eventually x >= 1").solve()
    assert solution.robustness == pytest.approx(1, abs=1e-3)


def test_a_tour_takes_the_shortest_order():
    points = np.random.default_rng(3).uniform(0, 10, (6, 2)).round(1).tolist()
    shortest = min(sum(map(math.dist, [[0, 0], *order], order)) for order in itertools.permutations(points))
    text = f"""horizon 50 step 0.5 state p = [0, 0] input u[2] limit norm(u) <= 2 dynamics {{ p' = u }}
    task all(eventually norm(p - c) <= 0.01 for c in {points}) minimize integral(dot(u, u))"""
    assert stlc.parse(text).solve().cost == pytest.approx(shortest**2 / 50, rel=0.01)


def test_a_plant_that_grows_by_e_to_the_thirty_is_held():
    text = """horizon 10 step 0.05 state x = 0.1 state v = 0 input u limit abs(u) <= 8
    dynamics { x' = v  v' = 9 * x + u } task always abs(x) <= 0.5 task eventually[2, 4] x <= -0.3"""
    assert stlc.parse(text + ENERGY).solve().status == "satisfied"


def test_a_cost_with_no_smooth_form_is_left_to_the_search():
    text = BOUNDED + "task eventually x >= 4 minimize integral(u^2 + 1e-9 * rho(eventually[0, 1] x >= 0))"
    assert stlc.parse(text).solve().cost == pytest.approx(4, rel=0.05)


def test_a_maze_of_thin_walls_is_threaded():
    text = """horizon 30 step 0.5 state p = [0.5, 0.5] input u[2] dynamics { p' = u }
    limit abs(u) <= 1.5 and [0, 0] <= p <= [8, 10]
    let in_wall(x, low, high) = x <= p[0] <= x + 0.2 and low <= p[1] <= high
    task always not (in_wall(2, -1, 8.5) or in_wall(4, 1.5, 11) or in_wall(6, -1, 8.5))
    task eventually norm(p - [7.5, 0.5]) <= 0.1 minimize integral(dot(u, u))"""
    corners = [(0.5, 0.5), (2, 8.5), (2.2, 8.5), (4, 1.5), (4.2, 1.5), (6, 8.5), (6.2, 8.5), (7.5, 0.5)]
    length = sum(map(math.dist, corners, corners[1:])) - 0.1
    assert stlc.parse(text).solve().cost == pytest.approx(length**2 / 30, rel=0.04)


def test_rollouts_that_blow_up_do_not_set_the_scales():
    instance = stlc.load(Path(__file__).parents[2] / "specs/fields/reactor.stl").instance()
    assert (instance.scales.sizes[:2] < [1, 100]).all()


def test_a_hand_over_finds_its_time_between_samples():
    """`a` leaves the crossing at some time s, and `b` enters it at that instant."""
    text = """horizon 4 step 1 using euler state a = 0 state b = 0 input u input v
    dynamics { a' = u  b' = v } limit final(a) == 4 and final(b) == 4
    task always (a >= 3 or b <= 1) minimize integral(u^2 + v^2)"""

    def energy(time, place):  # the least that passes `place` at `time` and ends at 4
        rows = np.array([np.clip(time - np.arange(4), 0, 1), np.ones(4)])
        return np.sum(np.linalg.lstsq(rows, [place, 4])[0] ** 2)

    best = min(energy(s, 3) + energy(s, 1) for s in np.linspace(1, 3, 201))
    assert stlc.parse(text).solve().cost == pytest.approx(best, 1e-3)


def test_seeds_agree_on_the_order_and_times_of_four_cars_at_a_crossing():
    mission = stlc.parse("""horizon 12 step 0.2 state s = [-50, -52, -48, -55] state v = [10, 10, 10, 10]
    input a[4] limit abs(a) <= 3 and v >= 0 dynamics { s' = v  v' = a } margin 0.1
    task always all(abs(s[i]) >= 5 or abs(s[j]) >= 5 for i in range(4) for j in range(i))
    task all(eventually s[i] >= 30 for i in range(4)) minimize integral(dot(a, a))""")
    least, median, _ = sorted(mission.solve(seed=seed).cost for seed in range(3))
    assert median <= 1.01 * least

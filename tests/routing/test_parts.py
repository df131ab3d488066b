"""The planner's stages, each against a plain answer."""

import itertools

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import stlc
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.routing.planner import Planner, Request
from stlc.solvers.auto.routing.roadmap import Attachment, Mover, lattice, primitive_moves

POINT = "state p = [0, 0] input u[2] limit norm(u) <= 1 dynamics { p' = u }\n"
UNICYCLE = """state x = 0 state y = 0 state h = 0 input v input w limit 0 <= v <= 2 and abs(w) <= 1
    dynamics { x' = v * cos(h)  y' = v * sin(h)  h' = w }\n"""
DRONE = """state p = [0, 0, 1] state v = zeros(3) input a[3] limit abs(a) <= 4 and norm(v) <= 1
    dynamics { p' = v  v' = a }\n"""
CHARGING = """state p = [0, 0] state charge = 1 input u[2] limit norm(u) <= 1
    dynamics { p' = u  charge' = exp(-dot(p, p)) }\n"""


def planner(text, horizon="horizon 60 step 0.5\n"):
    return Planner(stlc.parse(horizon + text).instance(), Tuning(), lambda: False)


def ends(seed):
    return np.array([stop.corners[-1] for stop in seed.route.stops])


@pytest.mark.parametrize(
    ("text", "columns", "is_direct", "speed"),
    [
        (POINT + "task eventually norm(p - [3, 4]) <= 1", (0, 1), True, 1),
        (UNICYCLE + "task eventually (x >= 3 and y >= 4 and abs(h) <= 1)", (0, 1), False, 2),
        (DRONE + "task eventually norm(p[0:2] - [3, 4]) <= 1", (0, 1), False, 1),
        (CHARGING + "task eventually (norm(p - [3, 4]) <= 1 and charge >= 2)", (0, 1), True, 1),
    ],
    ids=["point", "a heading is no position", "nor is a vertical speed", "nor a battery's charge"],
)
def test_a_body_is_found_with_its_top_speed(text, columns, is_direct, speed):
    found = planner(text)
    (body,) = found.bodies
    assert (body.columns, body.is_direct) == (columns, is_direct)
    assert found.atlas.speeds[0].reach == pytest.approx(0.5 * speed, rel=0.15)


def test_robots_that_keep_apart_are_separate_bodies():
    found = planner("""state x = [0, 2] state y = [0, 0] input a[2] input b[2]
        limit abs(a) <= 1 and abs(b) <= 1
        dynamics { x' = a  y' = b }
        task always (x[0] - x[1])^2 + (y[0] - y[1])^2 >= 0.49
        task all(eventually (x[i] >= 5 and y[i] >= 5) for i in range(2))""")
    assert [body.columns for body in found.bodies] == [(0, 2), (1, 3)]
    assert found.separation.radii[0, 1] == pytest.approx(0.7, abs=1e-6)
    assert found.separation.is_round


def test_shortest_paths_agree_with_scipy_and_meet_no_wall():
    found = planner(POINT + "task always not ([1, -2] <= p <= [1.05, 3]) task eventually p[0] + p[1] >= 9")
    mover = Mover(found.space, 0, found.atlas.speeds[0], ())
    box = np.array([[-1.0, -3], [4, 4]])
    roadmap = lattice(mover, np.zeros(2), np.full(2, 0.3), box, primitive_moves(2))
    node, move = (roadmap.edges.neighbours >= 0).nonzero()
    other = roadmap.edges.neighbours[node, move]
    graph = csr_array((roadmap.edges.steps[node, move], (node, other)))
    tree = roadmap.tree(Attachment(np.array([0]), np.zeros(1)), shut=0)
    assert tree.distances == pytest.approx(dijkstra(graph, indices=0))
    along = np.linspace(roadmap.points[node], roadmap.points[other], 200)
    assert not ((along > [1, -2]) & (along < [1.05, 3])).all(axis=2).any()


def test_a_tour_is_the_shortest_of_all_orders():
    cities = np.random.default_rng(0).uniform(-5, 5, (7, 2)).round(2)
    visits = f"task all(eventually norm(p - city) <= 0.01 for city in {cities.tolist()})"
    seed = planner(POINT + visits + " minimize integral(norm(u))").seed(Request(effort=0.02))
    orders = (np.vstack([[0, 0], *order]) for order in itertools.permutations(cities))
    shortest = min(np.linalg.norm(np.diff(points, axis=0), axis=1).sum() for points in orders)
    assert 0.5 * seed.route.lengths.sum() == pytest.approx(shortest, abs=0.15)


def test_a_key_comes_before_its_door():
    seed = planner(
        POINT
        + """limit abs(p[1]) <= 1 and -9 <= p[0] <= 9
        task not ([2, -2] <= p <= [3, 2]) until norm(p - [-8, 0]) <= 0.1
        task eventually norm(p - [4, 0]) <= 0.1"""
    ).seed(Request(effort=0.01))
    assert ends(seed)[:, 0] == pytest.approx([-8, 4], abs=0.11)


def test_windows_dwells_and_responses_set_the_times():
    seed = planner(
        POINT
        + """let at(x) = norm(p - [x, 0]) <= 0.1
        task eventually[30, 32] always[0, 3] at(1)
        task eventually[0, 12] at(9)
        task always (at(9) implies eventually[0, 4] at(6))"""
    ).seed(Request(effort=0.01))
    assert ends(seed)[:, 0] == pytest.approx([9, 6, 1], abs=0.11)
    far, response, near = 0.5 * seed.times
    assert far <= 12 and response - far <= 4 and 30 <= near <= 32
    assert np.ptp(seed.tracks[0][seed.times[2] : seed.times[2] + 7], axis=0).max() == 0


def test_two_robots_pass_in_a_corridor_by_its_one_bay():
    seed = planner(
        """state p = [[0, 0], [8, 0]] input u[2, 2] limit all(sum(abs(each)) <= 1 for each in u)
        dynamics { p' = u }
        limit [-0.1, -0.1] <= p <= [8.1, 1.1]
        task always all(x[1] <= 0.1 or 5.9 <= x[0] <= 6.1 for x in p)
        task always norm(p[0] - p[1]) >= 0.7
        task eventually always (norm(p[0] - [8, 0]) <= 0.1 and norm(p[1] - [0, 0]) <= 0.1)""",
        "horizon 24 step 1\n",
    ).seed(Request(coordinated=True))
    first, second = (np.linspace(track[:-1], track[1:], 50) for track in seed.tracks.values())
    assert np.linalg.norm(first - second, axis=2).min() >= 0.7
    assert np.array([seed.tracks[0][-1], seed.tracks[1][-1]]) == pytest.approx(
        np.array([[8, 0], [0, 0]]), abs=0.1
    )


def test_a_drop_does_not_wait_for_a_later_window_when_its_pick_up_cannot():
    """The stop at 2 is on the way from 1 to 3, but opens too late."""
    seed = planner(
        POINT
        + """let at(x) = norm(p - [x, 0]) <= 0.1
        task eventually[0, 3] (at(1) and eventually[0, 6] at(3))
        task eventually[40, 50] at(2)"""
    ).seed(Request(effort=0.01))
    assert ends(seed)[:, 0] == pytest.approx([1, 3, 2], abs=0.11)

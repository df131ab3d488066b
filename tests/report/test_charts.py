"""What the charts hold, against the geometry and arithmetic of small missions."""

import numpy as np
import pytest
from matplotlib.path import Path

from stlc.report import charts as c
from stlc.report.panels import Panels

ROBOT = "horizon 10 step 0.1  state p = [0, 0]  input u[2]  dynamics { p' = u }\n"
TANK = "horizon 10 step 0.5  state x = 0  input u  dynamics { x' = u }\n"


def panels(solution):
    return Panels({"": solution})


def covered(points, spots):
    """Which spots an outline's rings enclose."""
    return sum(Path(ring).contains_points(spots).astype(int) for ring in c.split(points)) % 2 == 1


def spread(chart):
    return np.random.default_rng(0).uniform(*np.transpose([chart.x, chart.y]), (20_000, 2))


def shapes(chart, label):
    return [shape for shape in chart.shapes if shape.label == label and shape.style is not c.TEXT]


def spans(chart, label):
    rings = [ring for shape in shapes(chart, label) for ring in c.split(shape.points)]
    return np.array([(ring[:, 0].min(), ring[:, 0].max()) for ring in rings])


def box(x, y, left, right, bottom, top):
    return (left <= x) & (x <= right) & (bottom <= y) & (y <= top)


REGIONS = {
    "disc": ("task eventually norm(p - [8, 1]) <= 1", "goal", lambda x, y: np.hypot(x - 8, y - 1) <= 1),
    "ellipse": (
        "task always ((p[0] - 5) / 2)^2 + (p[1] - 1)^2 >= 1",
        "keep out",
        lambda x, y: np.hypot((x - 5) / 2, y - 1) <= 1,
    ),
    "boxes in a let": (
        "let on(b) = b[0] <= p[0] <= b[1] and b[2] <= p[1] <= b[3]\n"
        "task always all(not on(b) for b in [[1, 3, 2, 4], [6, 9, 0, 2]])",
        "keep out",
        lambda x, y: box(x, y, 1, 3, 2, 4) | box(x, y, 6, 9, 0, 2),
    ),
    "concave polygon": (
        "task always not inside(p, [[4, 0], [8, 0], [8, 3], [7, 3], [7, 1], [4, 1]])",
        "keep out",
        lambda x, y: box(x, y, 4, 8, 0, 1) | box(x, y, 7, 8, 0, 3),
    ),
    "fence": ("task always norm(p - [5, 2]) <= 6", "keep out", lambda x, y: np.hypot(x - 5, y - 2) > 6),
    "wall with a gap": (
        "task always (abs(p[0] - 5) >= 0.5 or 2 <= p[1] <= 3)",
        "keep out",
        lambda x, y: (abs(x - 5) < 0.5) & (abs(y - 2.5) > 0.5),
    ),
    "trigger": (
        "task always (norm(p - [5, 2]) <= 2 implies u[0] <= 1)",
        "conditional",
        lambda x, y: np.hypot(x - 5, y - 2) <= 2,
    ),
    "door": (
        "task norm(p - [5, 0]) >= 1 until norm(p - [8, 4]) <= 1",
        "conditional",
        lambda x, y: np.hypot(x - 5, y) <= 1,
    ),
    "stones": (
        "task always any(norm(p - s) <= 2 for s in [[1, 0], [8, 4]])",
        "allowed",
        lambda x, y: (np.hypot(x - 1, y) <= 2) | (np.hypot(x - 8, y - 4) <= 2),
    ),
}


@pytest.mark.parametrize("name", REGIONS)
def test_a_region_is_drawn_where_its_predicate_puts_it(driven, name):
    task, meaning, truth = REGIONS[name]
    (chart,) = panels(driven(ROBOT + task, [1, 0.5])).maps
    spots = spread(chart)
    drawn = np.any([covered(shape.points, spots) for shape in shapes(chart, meaning)], axis=0)
    expected = truth(*spots.T)
    assert expected.sum() > 200
    assert (drawn != expected).sum() <= 0.01 * expected.sum()


@pytest.mark.parametrize("start, unit", [(0, 1e-6), (6.5e6, 100)])
def test_a_tiny_goal_is_found_in_any_units_though_the_plan_stands_still(driven, start, unit):
    goal = [start + 9 * unit, start + 4 * unit]
    text = ROBOT.replace("[0, 0]", str([start] * 2)) + f"task eventually norm(p - {goal}) <= {unit / 100}"
    (chart,) = panels(driven(text, 0.0)).maps
    (ring,) = c.split(shapes(chart, "goal")[0].points)
    assert np.hypot(*(ring - goal).T) == pytest.approx(unit / 100, rel=1e-3)
    assert chart.x[0] < start < goal[0] < chart.x[1]
    assert all(len(set(marks.values())) == len(marks) > 1 for marks in chart.ticks)


def test_a_moving_obstacle_follows_the_slider(driven):
    drawn = panels(driven(ROBOT + "task always norm(p - [10, 4] - [-t, 0]) >= 1", [1, 0.5]))
    (obstacle,) = shapes(drawn.maps[0], "keep out")
    for frame in (20, 50, 80):
        (ring,) = c.split(obstacle.frames[frame])
        assert np.hypot(*(ring - [10 - frame / 10, 4]).T) == pytest.approx(1, rel=0.01)
    assert drawn.moment == round(10 * 22 / 4.25)  # where |(2t - 10, t/2 - 4)| is least


def test_agents_share_an_obstacle_and_velocities_stay_off_the_map(driven):
    text = """horizon 4 step 0.1  state p = [[0, 0], [0, 3]]  state v = zeros(2, 2)  input a[2, 2]
    dynamics { p' = v  v' = a }
    task always (norm(p[0] - p[1]) >= 1 and all(norm(q - [4, 1.5]) >= 1 for q in p) and norm(v[0]) <= 9)"""
    (chart,) = panels(driven(text, [1, 0, 1, 0])).maps
    assert [shape.label for shape in chart.legend] == ["keep out", "p[0]", "p[1]"]
    assert len(shapes(chart, "keep out")) == 1
    assert shapes(chart, "p[1]")[0].points[-1] == pytest.approx([8, 3])


def test_an_arm_is_drawn_from_its_base_to_its_hand(driven):
    text = """horizon 1 step 0.1  state q = [0, 0]  input u[2]  dynamics { q' = u }
    let hand = 2 * [cos(q[0]), sin(q[0])] + [cos(q[0] + q[1]), sin(q[0] + q[1])]
    task eventually norm(hand - [-1, 2]) <= 0.2"""
    (chart,) = panels(driven(text, np.pi / 2)).maps
    (limb,) = [shape for shape in chart.shapes if shape.style is c.LIMB]
    assert c.split(limb.points)[0] == pytest.approx(np.array([[-1, 2], [0, 2], [0, 0]]))


def test_a_ball_is_seen_from_above_and_from_the_side(driven):
    text = "horizon 1 step 0.1  state p = zeros(3)  input u[3]  dynamics { p' = u }\n"
    above, side = panels(driven(text + "task eventually norm(p - [3, 4, 5]) <= 1", 1.0)).maps
    for chart, centre in ((above, [3, 4]), (side, [3, 5])):
        (ring,) = c.split(shapes(chart, "goal")[0].points)
        assert np.hypot(*(ring - centre).T) == pytest.approx(1, rel=0.01)


def test_bounds_on_two_rooms_make_no_plane(driven):
    assert not panels(driven(ROBOT + "task always -1 <= p <= 20", 1.0)).maps


def test_a_bound_is_drawn_while_it_applies(driven):
    text = TANK + "limit abs(u) <= 2 and integral(u) <= 12  task always[2, 8] (t >= 4 implies 2 * x >= t)"
    state, command, total = panels(driven(text, 1.0)).sections["Signals and limits"]
    (bound,) = [c.split(shape.points)[0] for shape in state.shapes if shape.style is c.DASHED]
    assert bound == pytest.approx(np.arange(4, 8.5, 0.5)[:, None] * [1, 0.5])
    assert {shape.points[0, 1] for shape in command.shapes if shape.style is c.DASHED} == {-2, 2}
    assert total.shapes[-1].points[:, 1] == pytest.approx(np.arange(21) / 2)


@pytest.mark.parametrize(
    "task, holds, violated",
    [
        ("always[2, 8] x <= 5", [[2, 5]], [[5.5, 8]]),
        ("always[2, 8] x < 5", [[2, 4.5]], [[5, 8]]),
        ("not eventually[2, 8] x > 5", [[2, 5]], [[5.5, 8]]),
        ("x <= 3 until x >= 6", [[0, 3], [6, 10]], [[3.5, 5.5]]),
        ("always x + prev(x) <= 9.6", [[0, 5]], [[5.5, 10]]),
        ("always rho(eventually[0, 1] x >= 0) <= 6", [[0, 5]], [[5.5, 10]]),
    ],
)
def test_the_timeline_shows_when_a_task_fails(driven, task, holds, violated):
    (chart,) = panels(driven(f"{TANK} task {task}", 1.0)).timeline
    assert spans(chart, "holds") + [0.25, -0.25] == pytest.approx(np.array(holds))
    assert spans(chart, "violated") + [0.25, -0.25] == pytest.approx(np.array(violated))


def test_the_methods_funnel_comes_before_the_missions(driven):
    text = TANK + "predicate up = x >= 4  task eventually up  funnel up { lower = t / 2 - 5  upper = 7 }"
    solution, t = driven(text, 1.0), np.arange(21) / 2

    def drawn():
        (chart,) = panels(solution).sections["Robustness of each predicate"]
        return np.array([shape.points[:, 1] for shape in chart.shapes if shape.style in (c.DASHED, c.LINE)])

    assert drawn() == pytest.approx(np.array([t / 2 - 5, 7 + 0 * t, t - 4]))
    solution.funnels["up"] = np.array([t - 6, t])
    assert drawn() == pytest.approx(np.array([t - 6, t, t - 4]))


def test_methods_are_overlaid_each_in_its_colour(driven):
    text = ROBOT + "task eventually norm(p - [8, 1]) <= 1"
    (chart,) = Panels({"one": driven(text, [1, 0]), "other": driven(text, [0, 1])}).maps
    (one,), (other,) = shapes(chart, "one"), shapes(chart, "other")
    assert [*one.points[-1], *other.points[-1]] == pytest.approx([10, 0, 0, 10])
    assert one.colour != other.colour and chart.y[1] > 10


def test_thinning_keeps_a_spike():
    values = np.zeros(100_001)
    values[[777, 99_999]] = 3, -2
    points = c.curve(np.arange(100_001.0), values)
    assert len(points) < 3 * c.COLUMNS
    assert {(777, 3), (99_999, -2), (100_000, 0)} <= set(map(tuple, points))


def test_thinning_keeps_a_dip_beside_a_gap():
    values = np.full(100_001, 5.0)
    values[[1000, 1001]], values[50_000:60_000] = (1, np.nan), np.nan
    before, after = c.split(c.curve(np.arange(100_001.0), values))
    assert [1000, 1] in before.tolist() and before[-1, 0] < 50_000 < 60_000 <= after[0, 0]


def test_bounds_too_far_to_draw_are_named(driven):
    text = TANK + "limit -50 <= u <= 1.2  task always x >= 0"
    assert panels(driven(text, 1.0)).sections["Signals and limits"][1].title == "u (bounds out of view: -50)"

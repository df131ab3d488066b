"""The methods on missions that give no funnels and no settings."""

from pathlib import Path

import numpy as np
import pytest

import stlc
from stlc.codegen import native
from stlc.codegen.object_code import fingerprint
from stlc.solvers.pi2.rollouts import rollouts_for

BENCH = Path(__file__).parents[2] / "specs/bench"
LINE = "horizon 4 step 0.1\nstate x = 0\ninput u\nlimit abs(u) <= 1\ndynamics { x' = u }\n"
ENERGY = "\nminimize integral(u^2)"


def solve(text, method="agpi2", **options):
    """With a fifth of the usual effort."""
    text += "" if "solver {" in text else "\nsolver { iterations = 30 }"
    return stlc.parse(text).solve(method=method, threads=1, **options)


@pytest.mark.parametrize(
    ("name", "best"),
    [("convoy", 7.4925), ("doors_2", 28.31), ("overtake", 1.038)],
)
def test_near_the_best_known_cost(name, best):
    solution = stlc.load(BENCH / f"{name}.stl").solve(method="agpi2", threads=1)
    assert solution.robustness >= 0 and solution.cost <= 1.15 * best


@pytest.mark.parametrize(("unit", "origin", "second"), [(1e-6, 0, 1), (1e3, 5e6, 1), (1, 0, 1e-3)])
def test_units_do_not_matter(unit, origin, second):
    solution = solve(f"""
        horizon {10 * second} step {0.05 * second}
        state p = {origin} + {unit} * [3.5, 0.3]
        input u[2]
        limit norm(u) <= {unit / second}
        dynamics {{ p' = u }}
        let gap(spot) = norm(p - {origin} - {unit} * spot)
        task eventually gap([1, 3.5]) <= {0.2 * unit} and always gap([2.5, 2]) >= {1.2 * unit}
        margin {0.05 * unit}
        minimize integral(dot(u, u))""")
    assert solution.status == "satisfied" and solution.cost / (unit**2 / second) < 1.1 * 4.418**2 / 10


@pytest.mark.parametrize(
    "dynamics", ["p' = v  v' = a", "next p = p + 0.1 * v + 0.005 * a  next v = v + 0.1 * a"]
)
def test_guidance_alone_parks_a_double_integrator(dynamics):
    text = f"""horizon 10 step 0.1
        state p = [0, 0]  state v = [0, 1]  input a[2]
        limit abs(a) <= 2
        dynamics {{ {dynamics} }}
        task eventually[0, 7] always norm(p - [4, 1]) <= 0.3
        solver {{ iterations = 0 GUIDANCE }}"""
    assert solve(text.replace("GUIDANCE", "")).robustness > 0.1
    assert solve(text.replace("GUIDANCE", "guidance = none")).robustness < -1


@pytest.mark.parametrize(
    ("task", "optimum"),
    [
        ("task eventually[0, 2] x <= -1.5 or eventually x >= 1", 0.25),
        ("task x <= 0.1 until[2, 3] x >= 0.05 and eventually x >= 1", 0.391),
        ("task eventually x >= 2\nlimit x <= 0.1 + 0.125 * t^2", 1.2),
        ("task always[4, 4] once[1, 2] x >= 1\nlimit final(x) <= 0.5", 0.667),
        ("task always (exact(t >= 2) implies x >= 1) and always abs(x - prev(x)) <= 0.08", 0.5),
    ],
)
def test_any_formula_in_discrete_time(task, optimum):
    solution = solve(LINE.replace("x' = u", "next x = x + 0.1 * u") + task + ENERGY)
    assert solution.status == "satisfied" and solution.cost <= 1.25 * optimum


@pytest.mark.parametrize("method", ["pi2", "gpi2", "agpi2"])
def test_with_no_cost_robustness_is_maximised(method):
    assert solve(LINE + "task eventually[0, 3] abs(x - 1) <= 0.5", method).robustness > 0.49


def test_an_input_with_no_limit_gets_its_size_from_its_effect():
    solution = solve(
        "horizon 4 step 0.1 state x = 0 input u dynamics { x' = u / 1e5 } task eventually x >= 1" + ENERGY
    )
    assert solution.status == "satisfied" and solution.cost < 1.1 * 0.25e10


def test_a_rollout_that_turns_nan_never_wins():
    """Past x = 1 the state `y` is NaN, though the task and the cost would gain from going there."""
    solution = solve("""horizon 4 step 0.1 state x = 0 state y = 0 input u limit abs(u) <= 1
        dynamics { x' = u  y' = sqrt(1 - x) }
        task eventually x >= 0.5
        minimize -final(x)""")
    assert np.isfinite(solution.states).all() and 0.9 < solution.states[-1, 0] <= 1


def test_nan_everywhere_is_not_found():
    text = LINE.replace("x' = u", "x' = u + sqrt(-1 - x^2)") + "task eventually x >= 1"
    assert solve(text).status == "not_found"


def test_the_model_guides_and_the_plant_is_sampled():
    task = (
        "task eventually[0, 3] always abs(x - 1) <= 0.05"
        + ENERGY
        + "\nsolver { iterations = 30 samples = 16 }"
    )
    for solution in (
        solve(LINE + "plant { x' = u - 0.3 }" + task),
        solve(LINE + task, plant=lambda t, x, u: x + 0.1 * (u - 0.3)),
    ):
        assert solution.status == "satisfied"
        np.testing.assert_allclose(
            np.diff(solution.states[:, 0]), 0.1 * (solution.inputs[:-1, 0] - 0.3), atol=1e-12
        )


def test_signals_move_the_goal():
    data = {"t": [0, 2, 4], "goal": [0.5, -0.5, -0.5]}
    text = (
        LINE + "signal goal\ntask always[1, 1.5] abs(x - goal) <= 0.1 and always[3.5, 4] abs(x - goal) <= 0.1"
    )
    solution = solve(text, data=data)
    assert solution.status == "satisfied" and solution.states[-1, 0] < -0.4


def test_replanning_keeps_the_history_and_starts_warm():
    text = LINE + "task eventually[0, 1] x <= -0.2 and eventually x >= 1" + ENERGY
    times = np.arange(11) * 0.1
    history = {"t": times, "x": -0.5 * times, "u": np.full(11, -0.5)}
    solution = solve(text, history=history)
    assert solution.status == "satisfied" and solution.cost == pytest.approx(0.25 + 0.75, rel=0.05)
    np.testing.assert_array_equal(solution.states[:11, 0], history["x"])
    again = solve(text + "\nsolver { iterations = 0 }", history=history, warm=solution, seed=1)
    np.testing.assert_allclose(again.states, solution.states, atol=1e-3)


def among(count, task="always all(norm(p - c) >= r for c in centres)"):
    centres = np.random.default_rng(1).uniform(2, 18, (count, 2))
    text = f"""horizon 40 step 0.25 param centres = {centres.round(2).tolist()} param r = {2 / count**0.5}
        state p = [0, 0] input u[2] limit abs(u) <= 1 dynamics {{ p' = u }}
        task {task} task eventually norm(p - [20, 20]) <= 0.3 margin 0.05 minimize integral(dot(u, u))
        solver {{ iterations = 30 }}"""
    return stlc.parse(text), centres.round(2)


@pytest.mark.parametrize(
    "task",
    [
        "always all(norm(p - c) >= r for c in centres)",
        "all(always not (c - r <= p <= c + r) for c in centres)",
        "always min([norm(p - c) for c in centres]) >= r",
    ],
)
def test_ten_times_the_obstacles_need_no_more_machine_code(task, monkeypatch):
    def size_of_code(count):
        texts, instance = [], among(count, task)[0].instance(method="gpi2")
        _ = instance.scales
        with monkeypatch.context() as patch:
            patch.setattr(native, "fingerprint", lambda text: texts.append(text) or fingerprint(text))
            rollouts_for(instance)
        return sum(map(len, texts))

    assert 0 < size_of_code(200) <= 1.05 * size_of_code(20)


def test_guidance_goes_round_the_nearest_of_many_obstacles():
    mission, centres = among(60)
    solution = mission.solve(method="gpi2", threads=1)
    distances = np.linalg.norm(solution.states[:, None] - centres, axis=2)
    assert solution.status == "satisfied" and distances.min() >= 2 / 60**0.5 + 0.05 and solution.cost < 22
    followed = [solution.policy(t, x) for t, x in zip(solution.trajectory["t"][:-1], solution.states)]
    np.testing.assert_allclose(followed, solution.inputs[:-1], atol=5e-3)


def test_new_margins_and_params_reuse_the_kernels_and_count():
    mission = stlc.parse(
        f"param goal = 1 param room = 0.1 {LINE} task eventually x >= goal margin room {ENERGY}"
        " solver { iterations = 30 }"
    )
    mission.solve(method="gpi2")
    changed = {"goal": 2, "room": 0.5}
    assert rollouts_for(mission.instance(changed, method="gpi2")) is rollouts_for(
        mission.instance(method="gpi2")
    )
    assert mission.solve(method="gpi2", params=changed).states.max() == pytest.approx(2.5, abs=0.05)

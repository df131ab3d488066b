"""`solve(episodes=…)`, on systems that are simulated here in plain NumPy."""

import pickle

import numpy as np
import pytest

import stlc

TEXT = """horizon 4 step 0.1  state x = 0  state v = 0  input a
limit abs(a) <= 3 and v <= 1.1  dynamics { x' = v  v' = a }
task arrive = always[3.5, 4] abs(x - 2) <= 0.05  margin 0.01  minimize integral(a^2)"""
MISSION = stlc.parse(TEXT)


class Rig:
    def __init__(self, gain=1.0, drag=0.0, current=0.0, delay=0, fails=None):
        self.gain, self.drag, self.current, self.delay, self.fails = gain, drag, current, delay, fails or {}
        self.played = []

    def __call__(self, policy):
        if fault := self.fails.pop(len(self.played), None):
            raise fault
        x, v, states, inputs = 0.0, 0.0, [(0.0, 0.0)], [0.0] * self.delay
        for step in range(40):
            inputs.append(policy(step * 0.1, [x, v])[0])
            for _ in range(10):
                v += 0.01 * (self.gain * inputs[step] - self.drag * v * abs(v))
                x += 0.01 * (v + self.current)
            states.append((x, v))
        self.played.append((np.array(states), np.array(inputs[self.delay :])))
        return self.played[-1][0]


def meets_the_mission(states):
    return np.abs(states[35:, 0] - 2).max() <= 0.04 and states[:, 1].max() <= 1.1


@pytest.mark.parametrize("fault", [{"gain": 0.7}, {"drag": 1.0}, {"current": -0.3}, {"delay": 3}], ids=str)
def test_the_result_is_a_real_episode_and_its_policy(fault):
    rig = Rig(**fault)
    solution = MISSION.solve(episodes=rig, threads=1)
    assert not meets_the_mission(rig.played[0][0]), "the model alone would have done"
    assert solution.status == "satisfied" and solution.result["episodes"] == len(rig.played) <= 10
    assert solution.result["checked"] == "samples"
    states = rig(solution.policy)
    np.testing.assert_array_equal(states, solution.states)
    assert meets_the_mission(states)
    assert solution.cost == pytest.approx(0.1 * (rig.played[-1][1] ** 2).sum())


def test_a_weaker_input_ends_at_the_optimum_of_the_true_system():
    optimum = stlc.parse(TEXT.replace("v' = a", "v' = 0.7 * a")).solve(threads=1).cost
    assert MISSION.solve(episodes=Rig(gain=0.7), threads=1).cost == pytest.approx(optimum, rel=0.03)


def test_the_model_alone_never_satisfies():
    rig = Rig(gain=0.05)
    solution = MISSION.solve(episodes=rig, budget=2, threads=1)
    assert (
        solution.status == "not_found" and len(rig.played) == 2 and "arrive" in solution.result["reasons"][0]
    )


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError("the rig tripped")], ids=repr)
def test_a_fault_loses_no_episode(fault, tmp_path, recwarn):
    rig = Rig(current=-0.3, fails={1: fault})
    stopped = MISSION.solve(episodes=rig, threads=1)
    assert stopped.result["interrupted"] and stopped.result["episodes"] == 1 and stopped.status != "satisfied"
    assert any("the rig tripped" in str(each.message) for each in recwarn) == isinstance(fault, OSError)

    resumed = MISSION.solve(
        episodes=rig, warm=stlc.load_solution(stopped.save(tmp_path)), first=True, threads=1
    )
    unbroken = MISSION.solve(episodes=Rig(current=-0.3), first=True, threads=1)
    assert resumed.status == "satisfied" and len(rig.played) == unbroken.result["episodes"]
    np.testing.assert_array_equal(resumed.episodes["states"], [states for states, _ in rig.played])


def test_a_fault_in_the_first_episode_is_raised():
    with pytest.raises(OSError, match="no rig"):
        MISSION.solve(episodes=Rig(fails={0: OSError("no rig")}), threads=1)


def test_an_episode_may_end_early_and_run_in_another_process():
    rig = Rig(gain=0.7)

    def play(policy):
        states = rig(pickle.loads(pickle.dumps(policy))).copy()
        if len(rig.played) == 1:
            states[25:] = np.nan
        return states

    solution = MISSION.solve(episodes=play, first=True, threads=1)
    assert solution.status == "satisfied" and len(rig.played) <= 4
    np.testing.assert_allclose(solution.inputs[:-1, 0], rig.played[-1][1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": lambda _: np.zeros((40, 2))}, r"shape \(41, 2\), and returned shape \(40, 2\)"),
        ({"episodes": lambda _: None}, "returned None"),
        ({"episodes": 20}, "must be a function"),
        ({"episodes": Rig(), "budget": 0}, "above zero"),
        ({"episodes": Rig(), "plant": lambda t, x, u: x}, "no `plant`"),
    ],
)
def test_misuse_is_named(options, message):
    with pytest.raises(stlc.StlcError, match=message):
        MISSION.solve(threads=1, **options)

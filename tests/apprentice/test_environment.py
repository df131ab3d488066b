import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import stlc

gymnasium = pytest.importorskip("gymnasium")
SPECS = Path(__file__).parents[2] / "specs" / "apprentice"


def lake(side):
    return gymnasium.make("FrozenLake-v1", map_name=f"{side}x{side}", is_slippery=False)


def learn(side, names="*", **options):
    shown = sorted((SPECS / f"lake{side}").glob(f"{names}.csv"))
    return stlc.load(SPECS / f"lake{side}.stl").apprentice(shown, env=lake(side), **options)


def steps_to_goal(env, choose):
    cell, _ = env.reset(seed=0)
    for step in range(1, 100):
        cell, reward, ended, _, _ = env.step(choose(cell))
        if ended:
            return step if reward == 1 else None
    return None


@pytest.mark.parametrize(("side", "shortest"), [(4, 6), (8, 14)])
def test_the_lake_is_crossed_faster_than_in_any_demonstration(side, shortest, tmp_path):
    learned = learn(side)
    policy = stlc.load_solution(learned.save(tmp_path)).policy
    assert steps_to_goal(lake(side), lambda cell: int(policy(0, [cell])[0])) == shortest
    assert np.ptp(learned.result["cycles"][0]["weights"]) > 0.2
    assert list(learned.weights.values()) == pytest.approx([1 / 3] * 3)

    # The wrapper's reward alone leads an ordinary planner to the goal.
    env, cells = stlc.load_reward(tmp_path).wrap(lake(side), 0.95), side * side
    moves = np.zeros((3, cells, 4))
    for cell, action in np.ndindex(cells, 4):
        env.reset()
        env.unwrapped.s = cell
        moves[:, cell, action] = env.step(action)[:3]
    after, paid, ended = moves
    values = np.zeros((cells, 4))
    for _ in range(300):
        values = paid + 0.95 * (1 - ended) * values.max(1)[after.astype(int)]
    assert steps_to_goal(lake(side), lambda cell: values[cell].argmax()) == shortest


def test_demonstrations_that_never_arrive_still_give_a_policy():
    assert learn(4, "[hs][oh]*", cycles=3).success_rate == 1


def test_what_an_environment_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "chatty.py").write_text("import os\nprint('hello')\nos.write(1, b'hello')\n")
    options = ["--env", "chatty:FrozenLake-v1", "--env-option", "is_slippery=False", "--json"]
    command = [sys.executable, "-c", "from stlc.cli import main; main()", "apprentice", SPECS / "lake4.stl"]
    run = subprocess.run(
        [*command, *(SPECS / "lake4").iterdir(), *options], cwd=tmp_path, capture_output=True
    )
    assert (run.returncode, run.stderr.count(b"hello")) == (0, 2)
    assert json.loads(run.stdout)["success_rate"] == 1


class Counter(gymnasium.Env):
    def __init__(self, start):
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(5, start=start)

    def reset(self, seed=None, options=None):
        raise gymnasium.error.DependencyNotInstalled("no screen")


@pytest.mark.parametrize(
    ("text", "env", "cells", "message"),
    [
        ('signal c from "ob" task always c > 0', "FrozenLake-v1", [0, 1], "has no `ob`.*it has obs"),
        ("signal c task always c >= 0", "FrozenLake-v1", [0, 16], "from 0 to 15, not 16"),
        ("signal c task always c > 0", "NoSuchLake-v1", [0, 1], "cannot make"),
        ("signal c task always c > 0", "CliffWalking-v1", [0, 1], "no time limit"),
        ("signal c task always c > 0", "Blackjack-v1", [0, 1], "must be a Box"),
        ("signal c task always c > 0", gymnasium.Env, [0, 1], "must be a Gymnasium id"),
        ("horizon 9 step 1 signal c task always c > 0", Counter(-2), [0, 1], "not -2 to 2"),
        ("horizon 9 step 1 signal c task always c > 0", Counter(0), [0, 1], "cannot start.*no screen"),
    ],
)
def test_bad_input_gets_a_message(text, env, cells, message):
    with pytest.raises(stlc.StlcError, match=message):
        stlc.parse(text).apprentice([{"t": [0, 1], "c": cells}], env=env)


def test_without_gymnasium_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    monkeypatch.delitem(sys.modules, "stlc.apprentice.environment", raising=False)
    with pytest.raises(stlc.StlcError, match=r"stlc\[gym\]"):
        stlc.parse("signal c task c > 0").apprentice([{"t": [0, 1], "c": [0, 1]}], env="FrozenLake-v1")


def test_a_policy_for_other_actions_than_the_specs_inputs_is_not_simulated():
    mission = stlc.parse("horizon 9 step 1 state obs = 0 dynamics { next obs = obs } task eventually obs > 9")
    learned = mission.apprentice([{"t": [0, 1], "obs": [0, 1]}], env=lake(4), cycles=0)
    with pytest.raises(stlc.StlcError, match="is for an environment"):
        mission.simulate(learned)


class Slider(gymnasium.Env):
    """A point on a line, which must come near a goal."""

    observation_space = gymnasium.spaces.Dict(
        {name: gymnasium.spaces.Box(-9, 9, (1,), float) for name in ("x", "goal")}
    )

    def __init__(self, discrete):
        self.shift = discrete
        self.action_space = gymnasium.spaces.Discrete(3) if discrete else gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-1, 1, (2, 1))
        return {"x": self.x, "goal": self.goal}, {}

    def step(self, action):
        self.x = self.x + 0.15 * (action - self.shift)
        return {"x": self.x, "goal": self.goal}, 0, abs(self.x - self.goal)[0] < 0.1, False, {}


@pytest.mark.parametrize("discrete", [False, True])
def test_a_neural_agent_learns_and_its_policy_is_exported_exactly(discrete):
    pytest.importorskip("stable_baselines3")
    mission = stlc.parse("horizon 25 step 1 signal x[1] signal goal[1] task eventually norm(x - goal) < 0.1")
    shown = [
        {"t": np.arange(9), "x": np.linspace([-goal], [goal], 9), "goal": np.full((9, 1), goal)}
        for goal in (0.6, -0.8)
    ]
    learned = mission.apprentice(shown, env=Slider(discrete), cycles=2)
    assert learned.success_rate >= 0.9
    agent, states = learned.learning.world.agent, np.random.default_rng(0).uniform(-1, 1, (50, 2))
    own, _ = agent.model.predict((states - agent.network.center) / agent.network.spread, deterministic=True)
    assert learned.learning.world.policy()(0, states).ravel() == pytest.approx(own.ravel(), abs=1e-4)

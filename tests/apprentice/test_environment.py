import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import stlc
from stlc.apprentice.observations import bind, names

SPECS = Path(__file__).parents[2] / "specs" / "apprentice"


def lake(side):
    return gymnasium.make("FrozenLake-v1", map_name=f"{side}x{side}", is_slippery=False)


def learn(side, pattern="*", **options):
    shown = sorted((SPECS / f"lake{side}").glob(f"{pattern}.csv"))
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
    def __init__(self, start, count=5):
        self.observation_space = self.action_space = gymnasium.spaces.Discrete(count, start=start)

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
        ("horizon 9 step 1 signal c task always c > 0", Counter(0, 5001), [0, 1], "at most 5,000"),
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

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = self.np_random.uniform(-1, 1, (2, 1))
        return {"x": self.x, "goal": self.goal}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x = self.x + 0.15 * np.ravel(action)[0]
        return {"x": self.x, "goal": self.goal}, 0, abs(self.x - self.goal)[0] < 0.1, False, {}


@pytest.mark.parametrize(
    "actions",
    [
        gymnasium.spaces.Discrete(3, start=-1),
        gymnasium.spaces.Box(np.float32([-1, 2]), np.float32([1, 2])),  # the second is fixed
    ],
)
def test_a_neural_agent_learns_and_its_policy_is_exported_exactly(actions, monkeypatch):
    pytest.importorskip("stable_baselines3")
    import torch

    from stlc.apprentice.environment import Environment

    def generators():
        numpy_state = np.random.get_state()
        own = actions.np_random.bit_generator.state
        return random.getstate(), numpy_state[1].tolist(), numpy_state[2], torch.get_rng_state().tolist(), own

    mission = stlc.parse("horizon 25 step 1 signal x[1] signal goal[1] task eventually norm(x - goal) < 0.1")
    shown = [
        {"t": np.arange(9), "x": np.linspace([-goal], [goal], 9), "goal": np.full((9, 1), goal)}
        for goal in (0.6, -0.8)
    ]
    worlds, usual = [], Environment.begin
    monkeypatch.setattr(
        Environment, "begin", lambda world, *args: worlds.append(world) or usual(world, *args)
    )
    before = generators()
    learned = mission.apprentice(shown, env=Slider(actions), cycles=2)
    assert learned.success_rate >= 0.9 and generators() == before

    agent, states = worlds[0].agent, np.random.default_rng(0).uniform(-1, 1, (50, 2))
    own, _ = agent.model.predict((states - agent.network.center) / agent.network.spread, deterministic=True)
    expected = own - 1 if agent.discrete else own[:, 0]
    assert worlds[0].policy()(0, states)[:, 0] == pytest.approx(expected, abs=1e-4)


class Corridor(gymnasium.Env):
    """Seven cells, and a step to the left, none, or one to the right."""

    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def __init__(self, first):
        self.first = first
        self.observation_space = gymnasium.spaces.Discrete(7, start=first)

    def reset(self, seed=None, options=None):
        self.cell = self.first + 5
        return self.cell, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.cell = min(self.cell + action, self.first + 6)
        return self.cell, 0, self.cell == self.first, False, {}


@pytest.mark.parametrize("first", [-3, 10_000])
def test_discrete_spaces_may_start_anywhere(first, tmp_path):
    mission = stlc.parse(f"horizon 9 step 1 signal c task eventually c < {first + 0.5}")
    cells = first + np.arange(6)[::-1]
    learned = mission.apprentice([{"t": np.arange(6), "c": cells}], env=Corridor(first), cycles=3)
    folder = pickle.loads(pickle.dumps(learned)).save(tmp_path)
    assert learned.success_rate == 1 and "A map of the reward" in (folder / "report.html").read_text()
    assert stlc.load_solution(folder).policy(0, cells[:-1, None]).ravel().tolist() == [-1] * 5
    assert (np.diff(stlc.load_reward(folder)(cells[:, None])) > 0).all()


def nested(**parts):
    box = gymnasium.spaces.Box(-1, 1, ())
    return gymnasium.spaces.Dict([(key, nested(**part) if part else box) for key, part in parts.items()])


def test_nested_keys_that_collide_are_told_apart_by_their_paths():
    space = nested(arm={"x": None, "grip": None}, goal={"x": None})

    def places(signals):
        return list(bind(stlc.parse(signals).problem, space).values())

    assert names(space) == ["arm.x", "grip", "goal.x"]
    assert places('signal a from "goal.x" signal b from "arm.x" signal grip') == [2, 0, 1]
    assert places('signal a from "arm.grip"') == [1]
    for signals in ("signal x", "signal x signal y signal z"):
        with pytest.raises(stlc.MissionError, match="more than one `x`.*arm.x, goal.x"):
            places(signals)
    with pytest.raises(stlc.StlcError, match="both called `a.x`"):
        names(nested(**{"a.x": None, "a": {"x": None}, "b": {"x": None}}))

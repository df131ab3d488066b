import json
import runpy
from pathlib import Path

import numpy as np
import polars
import pytest
from click.testing import CliRunner

import stlc
from stlc.cli import main

SPECS = Path(__file__).parents[2] / "specs" / "apprentice"
POINT, STARTS = (SPECS / "point.stl").read_text(), {"p": ([0, 0], [1, 4])}


def shown(name):
    return sorted((SPECS / name).glob("*.csv"))


def point_successes(policy):
    """Of 100 new starts, by a simulation and a verdict that owe nothing to stlc."""
    count = 0
    for start in np.random.default_rng(99).uniform(*STARTS["p"], (100, 2)):
        path = [start]
        for k in range(40):
            u = policy(0.2 * k, path[-1])
            assert np.linalg.norm(u) <= 1 + 1e-9
            path.append(path[-1] + 0.2 * u)
        goal, obstacle = (np.linalg.norm(np.subtract(path, at), axis=1).min() for at in ([4.5, 2], [2.5, 2]))
        count += goal <= 0.3 and obstacle >= 0.8
    return count


@pytest.fixture(scope="module")
def point(tmp_path_factory):
    out = tmp_path_factory.mktemp("point")
    arguments = [SPECS / "point.stl", *shown("point"), "--range", "p=[0,0]:[1,4]", "--out", out, "--json"]
    run = CliRunner().invoke(main, ["apprentice", *map(str, arguments)])
    assert run.exit_code == 0, run.output
    return json.loads(run.stdout), out


def test_the_saved_policy_succeeds_from_unseen_starts(point):
    result, out = point
    solution = stlc.load_solution(out)
    assert point_successes(solution.policy) >= 98
    assert (result["format"], result["status"]) == (1, "satisfied")
    assert result["weights"] == {"arrive": 0.5, "safety": 0.5}
    assert stlc.parse(POINT).check(out / "trajectory.csv").verdict == "satisfied"
    assert stlc.parse(POINT).simulate(solution, ranges=STARTS).success_rate >= 0.98


def test_the_bad_demonstrations_rank_last_with_their_reasons(point):
    result, out = point
    last = {Path(each["name"]).stem: list(each["failed"]) for each in result["demonstrations"][3:]}
    assert last == {"careless": ["safety"], "short": ["arrive"]}
    page = (out / "report.html").read_text()
    assert "fails safety" in page
    assert page.count("<img") == 3


def test_a_solution_that_is_saved_again_keeps_its_reward(point, tmp_path):
    again, places = stlc.load_solution(point[1]).save(tmp_path), [[4.5, 2], [0.5, 2]]
    assert stlc.load_reward(again)(places).tolist() == stlc.load_reward(point[1])(places).tolist()


def test_the_saved_reward_prefers_the_goal_and_punishes_the_obstacle(point):
    goal, start, obstacle = stlc.load_reward(point[1])([[4.5, 2], [0.5, 2], [2.5, 2]])
    assert goal > 0.5 > start > -0.2 > obstacle


@pytest.mark.parametrize("name", ["needle", "navigation", "pick_place", "door", "drawer"])
def test_each_model_is_learned(name):
    ranges = runpy.run_path(str(SPECS / "demonstrate.py"))["ranges"](name)
    learned = stlc.load(SPECS / f"{name}.stl").apprentice(shown(name), ranges=ranges, cycles=30)
    assert sum(bool(each["failed"]) for each in learned.result["demonstrations"]) == 2
    assert learned.success_rate >= 0.98


def test_failed_demonstrations_without_inputs_still_give_a_policy():
    frames = [polars.read_csv(SPECS / "point" / f"{name}.csv").drop("u[0]") for name in ("careless", "short")]
    learned = stlc.parse(POINT).apprentice(frames, ranges=STARTS)
    assert point_successes(learned.policy) >= 98
    notes = " ".join(learned.result["notes"])
    assert "no demonstration satisfies" in notes
    assert "u[0]" in notes


def test_a_rate_limit_holds_when_the_policy_is_called_step_by_step():
    learned = stlc.parse(POINT + "limit abs(u - prev(u)) <= 0.3").apprentice(shown("point"), ranges=STARTS)
    assert learned.status == "satisfied"
    assert point_successes(learned.policy) >= 98


def test_a_seed_fixes_the_result_and_ctrl_c_keeps_it():
    def interrupt(*_):
        raise KeyboardInterrupt

    mission = stlc.parse(POINT)
    first, second = (
        mission.apprentice(shown("point"), **way) for way in ({"cycles": 1}, {"progress": interrupt})
    )
    assert second.result["interrupted"]
    assert (first.states == second.states).all()


def test_a_task_that_cannot_be_met_is_reported_as_such():
    mission = stlc.parse(POINT.replace("eventually goal", "eventually[0, 1] goal"))
    learned = mission.apprentice(shown("point"), cycles=1)
    assert (learned.success_rate, learned.status) == (0, "not_found")


def test_starts_that_are_lost_already_are_left_out_and_noted():
    learned = stlc.parse(POINT).apprentice(shown("point"), ranges={"p": ([1.7, 1.2], [3.3, 2.8])}, cycles=0)
    assert learned.result["runs"] / 2000 == pytest.approx(1 - np.pi / 4, abs=0.03)
    assert "are left out" in learned.result["notes"][0]


@pytest.mark.parametrize(
    ("text", "demonstrations", "options", "message"),
    [
        (POINT, [{"t": [0, 1], "p[0]": [0, 1]}], {}, r"no column `p\[1\]`"),
        (POINT, [{"t": [0], "p": [[0, 1]]}], {}, "at least two samples"),
        (POINT, [{"t": [0, 1], "p": np.zeros((3, 2, 2))}], {}, "is a batch"),
        (POINT, [], {}, "at least one"),
        (POINT, shown("point"), {"ranges": {"q": (0, 1)}}, "`q`"),
        (POINT, shown("point"), {"ranges": {"p": ([2.4, 2], [2.6, 2])}}, "nearly every start"),
        (POINT, shown("point"), {"env_options": {"a": 1}}, "an environment takes options"),
        (POINT.split("task")[0], shown("point"), {}, "no `task`"),
        (POINT.replace("step 0.2", "step 0.001"), shown("point"), {}, "5000 steps"),
        ("signal x task always x > 0", shown("point"), {}, "--env"),
    ],
)
def test_bad_input_gets_a_message(text, demonstrations, options, message):
    with pytest.raises(stlc.StlcError, match=message):
        stlc.parse(text).apprentice(demonstrations, **options)

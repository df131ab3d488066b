"""Statuses that once misled: conflicts, times between samples, costs with no bound, and warm starts."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import stlc
from stlc._util.conflicts import minimal_conflict
from stlc.cli import main
from stlc.planning.run import Options, Run
from stlc.solvers import auto
from stlc.solvers.auto.options import Tuning

FREE = "horizon 2 step 0.5 state x = 0 input u dynamics { x' = u } "
LINE = FREE + "limit abs(u) <= 1 "
BATTERY = """horizon 30 step 1 param battery = 5 state p = [0, 0] input u[2] dynamics { p' = u }
limit norm(u) <= 1
limit integral(dot(u, u)) <= battery
task a = eventually[0, 10] norm(p - [8, 0]) <= 0.3
task b = eventually norm(p - [8, 8]) <= 0.3
task nofly = always norm(p - [3, 5]) >= 1
minimize integral(dot(u, u))"""


def reasons_for(text):
    """After a search that gives up early."""
    run = Run(stlc.parse(text).instance(), Options(tuning=Tuning(most_effort=0.3)))
    with np.errstate(all="ignore"):
        auto.solve(run)
    assert not run.has_plan
    return run.results.reasons


def amounts(reason):
    return [float(number) for number in re.findall(r"by ([\d.]+)", reason)]


def test_a_battery_that_is_too_small_is_named_with_what_it_lacks():
    conflict, limit, task = reasons_for(BATTERY)
    assert conflict.startswith("`a` and the limit `integral(dot(u, u)) <= battery` conflict")
    # At a steady speed, the energy is the distance squared over the time.
    turns = np.array([8, 0]) + 0.3 * np.array([[np.cos(a), np.sin(a)] for a in np.linspace(0, 7, 999)])
    both = np.sum(turns**2, axis=1) / 10 + (np.linalg.norm(turns - 8, axis=1) - 0.3) ** 2 / 20
    assert limit.startswith("the limit") and task.startswith("`a`")
    assert amounts(limit) == pytest.approx([7.7**2 / 10 - 5, both.min() - 5], rel=0.01)
    assert amounts(task)[0] == pytest.approx(7.7 - np.sqrt(5 * 10), rel=0.01)


def test_a_conflict_of_three_leaves_the_bystanders_out():
    conflict, *gives = reasons_for(
        LINE + "task up = eventually x >= 1 task calm = always abs(x) <= 9 task down = eventually x <= -1"
    )
    assert conflict.startswith("`up`, `down` and the limit `abs(u) <= 1` conflict")
    assert [amounts(each)[0] for each in gives] == pytest.approx([1, 0.5, 0.5], rel=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_a_minimal_conflict_has_no_member_to_spare(seed):
    rng = np.random.default_rng(seed)
    clashes = [set(rng.choice(12, rng.integers(1, 5), replace=False).tolist()) for _ in range(3)]

    def consistent(some):
        return not any(clash <= set(some) for clash in clashes)

    found = set(minimal_conflict(consistent, tuple(range(12))))
    assert not consistent(found) and all(consistent(found - {each}) for each in found)


def test_with_no_plan_and_no_proof_the_whole_time_limit_is_used():
    solution = stlc.parse(LINE + "task eventually x >= 5").solve(time_limit=1.5)
    assert solution.status == "not_found" and solution.result["seconds"]["solve"] >= 1.5


def test_a_curved_equality_that_held_inputs_cannot_keep_is_explained():
    text = """horizon 2 step 0.5 state p = [2, 0] input u[2] dynamics { p' = u }
    limit norm(p) == 2 task eventually p[0] <= -1"""
    assert "allow a band" in " ".join(stlc.parse(text).solve(time_limit=0.2).result["reasons"])


@pytest.mark.parametrize(
    "task",
    [
        "always[1.25, 1.25] x >= 1",
        "eventually (1.1 <= t <= 1.4 and x >= 1)",
        "eventually (t == 1.25 and x >= 1)",
        "x >= 5 or eventually[1.25, 1.25] x >= 1",
    ],
)
def test_a_time_between_samples_is_an_error_that_names_the_step(task):
    with pytest.raises(stlc.MissionError, match=r"`meet` .* the step of 0\.5"):
        stlc.parse(f"{LINE} task meet = {task}").solve()
    finer = LINE.replace("step 0.5", "step 0.25")
    assert stlc.parse(f"{finer} task meet = {task}").solve(first=True).status == "satisfied"


def test_a_guard_between_samples_does_not_hide_a_broken_start():
    assert stlc.parse(LINE + "task always (t <= 1.3 implies x >= 1)").solve().status == "infeasible"


def test_a_margin_does_not_widen_a_guard_on_the_clock():
    text = """horizon 24 step 0.25 state room = 15 input heat limit 0 <= heat <= 1
    dynamics { room' = 0.3 * (5 - room) + 8 * heat } margin 1.5 minimize integral(heat)
    task always (8 <= t <= 18 implies room >= 21) task always (t >= 21 implies room <= 17)"""
    solution = stlc.parse(text).solve(first=True)
    room = solution.trajectory["room"]
    assert solution.status == "satisfied" and room[32:73].min() >= 22.5 and room[84:].max() <= 15.5


def test_a_cost_with_no_lower_bound_fails_the_command(tmp_path):
    path = tmp_path / "m.stl"
    path.write_text("""horizon 4 step 1 state charge = 5 input buy input sell limit buy >= 0 and sell >= 0
    dynamics { charge' = buy - sell } task always 1 <= charge <= 10
    minimize integral(0.2 * buy - 0.25 * sell)""")
    done = CliRunner().invoke(main, ["solve", str(path), "--json"])
    result = json.loads(done.stdout)
    assert (done.exit_code, result["status"]) == (1, "unbounded")
    assert "the cost has no lower bound" in result["reasons"][0]


@pytest.mark.parametrize("method", ["auto", "milp"])
@pytest.mark.parametrize(
    ("rest", "is_bounded"),
    [
        ("minimize -final(x)", False),
        ("input v limit u >= 0 limit 0.83 * u >= v minimize integral(u - 1.7 * v)", False),
        ("limit x <= 1e13 minimize -final(x)", True),
        ("minimize integral(1e-9 * u^2 - u)", True),
    ],
)
def test_only_a_cost_with_no_lower_bound_is_called_unbounded(rest, is_bounded, method):
    assert stlc.parse(FREE + rest).solve(method=method).status == ("satisfied" if is_bounded else "unbounded")


def test_a_cost_that_is_not_linear_is_unbounded_only_if_it_never_levels_off():
    assert stlc.parse(FREE + "minimize -final(x)^2").solve().status == "unbounded"
    assert stlc.parse(FREE + "minimize exp(-final(x))").solve().status == "satisfied"


@pytest.mark.parametrize("method", ["auto", "milp"])
def test_a_generator_that_is_off_gives_exactly_nothing(method):
    solution = stlc.parse("""horizon 6 step 1 state e = 0 input on[2] input g[2]
    limit all(on[i] == 0 or on[i] == 1 for i in range(2)) limit [50, 30] * on <= g <= [250, 120] * on
    dynamics { next e = e + sum(g) } task always sum(g) >= 150
    minimize integral(dot([20, 45], g) + dot([100, 250], on))""").solve(method=method)
    assert solution.status == "satisfied" and solution.cost == pytest.approx(6 * (100 + 20 * 150))


def test_the_model_s_plan_is_kept_where_it_works_on_the_plant():
    mission = stlc.parse("""horizon 30 step 0.1 state gap = 40 state v = 20 state lead = 20 state a = 0
    input push limit -4 <= push <= 2 and 0 <= lead <= 35
    let command = clip(0.23 * (gap - 10 - 1.5 * v) + 0.56 * (lead - v), -3, 2)
    dynamics { gap' = lead - v  v' = a  lead' = push  a' = (command - a) / 0.5 } task eventually gap < 5""")

    def plant(t, x, u):
        for _ in range(4):
            gap, v, lead, a = x.T
            command = np.clip(0.23 * (gap - 10 - 1.5 * v) + 0.56 * (lead - v), -3, 2)
            x = x + 0.025 * np.stack([lead - v, a, u[:, 0], (command - a) / 0.5], 1)
        return x

    assert mission.solve(plant=plant, first=True).status == "satisfied"


def test_a_confirmed_warm_start_is_never_lost():
    text = (Path(__file__).parents[2] / "specs/hard/keymaze_10.stl").read_text()
    mission = stlc.parse(text.replace("limit norm(u) <= 1 ", "param speed = 1 limit norm(u) <= speed "))
    earlier = mission.solve(first=True)
    for speed in (1, 1.1):
        again = mission.solve(warm=earlier, params={"speed": speed}, time_limit=0.2)
        assert again.status == "satisfied" and again.cost <= earlier.cost
    assert mission.solve(warm=earlier, params={"speed": 0.97}, first=True).status == "satisfied"


@pytest.mark.parametrize("method", ["pi2", "nlp", "mpc", "milp"])
def test_no_method_loses_a_confirmed_warm_start(method):
    mission = stlc.parse(LINE + "limit final(x) == 1.234 minimize integral(u^2)")
    earlier = mission.solve()
    assert mission.solve(method=method, warm=earlier, time_limit=1e-4).status == "satisfied"

"""The baselines on missions whose answers are known in closed form."""

import signal
import subprocess
import sys
import threading

import casadi
import numpy as np
import pytest

import stlc
from stlc.planning.run import NotApplicable

LINE = "horizon 2 step 0.25 state x = 0 input u dynamics { x' = u } "
CART = LINE + "limit abs(u) <= 1 "
PLANE = "horizon 4 step 0.5 state p = [0, 0] input u[2] limit abs(u) <= 2 dynamics { p' = u } "
ENERGY = " minimize integral(u^2)"

OPTIMA = {
    "the nearer choice": (CART + "task eventually (x >= 1 or x <= -0.5)" + ENERGY, 0.125),
    "until": (CART + "task u <= 0 until[1, 2] x <= -0.2 and always[2, 2] x >= 0" + ENERGY, 0.08),
    "least time": (CART + "task eventually x >= 0.9 minimize time_to(x >= 0.9)", 1.0),
    "a deadline as a limit": (CART + "limit time_to(x >= 0.5) <= 1 task always x <= 1" + ENERGY, 0.25),
    "an end point": (CART + "limit final(x) == 1 task always x <= 2" + ENERGY, 0.5),
    "a budget": (CART + "limit integral(u) <= 1 task always x <= 2 minimize -final(x)", -1.0),
    "a rate": (CART + "limit abs(u - prev(u)) <= 0.1 task u <= 0 minimize -final(x)", -0.7),
    "fuel": (CART + "task eventually x >= 1 minimize 3 * integral(abs(u))", 3.0),
    "nothing to satisfy": (LINE + "minimize final((x - 1)^2) + integral(u^2)", 1 / 3),
    "no input limit": (LINE + "task eventually x >= 30" + ENERGY, 450),
    "microns": (LINE + "limit abs(u) <= 1e-6 task eventually x >= 1e-6 minimize 1e12 * integral(u^2)", 0.5),
    "map": (CART.replace("x = 0", "x = 5e6") + "task eventually x >= 5e6 + 1" + ENERGY, 0.5),
    "a guard": (CART + "task always (exact(t >= 1) implies x >= 0.4) margin 0.1" + ENERGY, 0.25),
}


@pytest.mark.parametrize("method", ["nlp", "milp", "mpc"])
@pytest.mark.parametrize("case", OPTIMA)
def test_reaches_the_optimum(case, method):
    text, optimum = OPTIMA[case]
    solution = stlc.parse(text).solve(method=method)
    assert solution.status == "satisfied"
    assert solution.cost == pytest.approx(optimum, rel=0.02)


@pytest.mark.parametrize("method", ["nlp", "milp", "mpc"])
def test_with_no_cost_robustness_is_maximised(method):
    solution = stlc.parse(CART + "task eventually x >= 0.5 and always x <= 1.5").solve(method=method)
    assert solution.robustness == pytest.approx(0.5, abs=1e-4)


def test_robustness_in_the_cost():
    mission = stlc.parse(CART + "task always x <= 5 minimize integral(u^2) - rho(eventually x >= 0)")
    assert mission.solve(method="nlp").cost == pytest.approx(-0.5, abs=0.01)


@pytest.mark.parametrize("method", ["nlp", "milp"])
def test_a_thin_wall_is_not_stepped_over(method):
    wall = (
        "task always not ([1.9, -1] <= p <= [2.1, 0.5]) and eventually p[0] >= 4 minimize integral(dot(u, u))"
    )
    solution = stlc.parse(PLANE + wall).solve(method=method)
    x, y = solution.trajectory["p"].T
    assert solution.status == "satisfied" and np.interp(2, x, y) >= 0.5


def test_a_curved_step_does_not_sag_through_a_bound():
    text = """horizon 3 step 1 state x = 0 state v = 1 input a limit abs(a) <= 3 dynamics { x' = v  v' = a }
              task always x <= 0.3 minimize integral(a^2)"""
    solution = stlc.parse(text).solve(method="nlp")
    assert solution.status == "satisfied" and solution.trajectory["a"][0] <= -1 / 0.6 + 0.01


def test_milp_proves_only_what_is_impossible():
    def status(text):
        return stlc.parse(text).solve(method="milp").status

    both_sides = CART + "task eventually x >= far and eventually x <= -far"
    assert status("param far = 0.7 " + both_sides) == "infeasible"  # it takes 3 × 0.7 seconds
    assert status("param far = 0.49 " + both_sides) == "satisfied"
    assert status(CART + "task false") == "infeasible"
    assert status(CART + "task always[1, 2] x >= 5 and eventually x <= -0.1") == "infeasible"
    assert status(CART + "task eventually x >= 2") != "infeasible"  # only just possible
    assert status(CART + "plant { x' = 2 * u } task eventually x >= 3") == "not_found"
    assert status(LINE + "limit u >= 0 task eventually x >= 1e9 or eventually x <= -1") != "infeasible"
    assert status(CART + "task always (x <= 0.1 or x >= 0.2) and eventually x >= 1") != "infeasible"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PLANE + "task eventually norm(p) >= 1", r"`norm\(p\) >= 1` is not linear"),
        (CART + "task eventually floor(x) >= 1", "is not linear"),
        (CART.replace("x' = u", "x' = u * x") + "task x >= 0", "the dynamics of `x` are not linear"),
        (CART.replace("step 0.25", "step 1e-5") + "task x >= 0", "at most"),
    ],
)
def test_milp_says_why_it_does_not_apply(text, reason):
    with pytest.raises(NotApplicable, match=reason):
        stlc.parse(text).solve(method="milp")


def test_only_mpc_learns_of_the_plant():
    mission = stlc.parse(CART + "plant { x' = u - 0.2 } task eventually x >= 1" + ENERGY)
    assert mission.solve(method="mpc").status == "satisfied"
    blind = mission.solve(method="nlp")
    assert blind.status == "not_found" and blind.robustness == pytest.approx(-0.4, abs=1e-3)
    assert mission.simulate(blind, 1).robustness[0] > -0.15  # its feedback steers back to the model's plan
    assert "misses on the plant" in blind.result["notes"][-1]


@pytest.mark.parametrize("method", ["nlp", "milp"])
def test_the_policy_of_a_plan_that_the_plant_confirms_gives_that_trajectory(method):
    mission = stlc.parse(CART + "plant { x' = 1.5 * u } task eventually x >= 1" + ENERGY)
    solution = mission.solve(method=method)
    assert solution.status == "satisfied" and "misses" not in str(solution.result["notes"])
    assert mission.simulate(solution, 1).worst["x"] == pytest.approx(solution.trajectory["x"])


@pytest.mark.parametrize(("model", "plant"), [("u", "u + 1e-9 * prev(x)"), ("u + 1e-9 * prev(x)", "u")])
def test_mpc_takes_a_plant_with_other_memories_than_the_model(model, plant):
    text = CART.replace("x' = u", f"x' = {model}") + f"plant {{ x' = {plant} }} "
    text += "limit abs(u - prev(u)) <= 0.1 task u <= 0 minimize -final(x)"
    solution = stlc.parse(text).solve(method="mpc")
    assert solution.status == "satisfied" and solution.cost == pytest.approx(-0.7, rel=0.02)


@pytest.mark.parametrize("case", ["a budget", "an end point", "the nearer choice"])
def test_milp_bounds_the_cost_with_or_without_binaries(case):
    text, optimum = OPTIMA[case]
    assert stlc.parse(text).solve(method="milp").result["encoding_bound"] == pytest.approx(optimum, rel=0.02)


@pytest.mark.parametrize("method", ["nlp", "milp", "mpc"])
def test_a_history_under_a_margin_still_gets_a_plan(method):
    mission = stlc.parse(CART + "task eventually x >= 1 and always x >= -0.1 margin 0.05" + ENERGY)
    so_far = {"t": [0, 0.25, 0.5], "x": [0, -0.08, 0.1], "u": [-0.32, 0.72, 0]}
    solution = mission.solve(method=method, history=so_far)
    assert solution.status == "below_margin" and 1.05 <= solution.states[-1, 0] < 1.051


def test_mpc_runs_on_a_python_plant():
    mission = stlc.parse(CART + "task eventually x >= 1" + ENERGY)
    solution = mission.solve(method="mpc", plant=lambda t, x, u: x + 0.25 * (0.8 * u - 0.1 * x))
    assert solution.status == "satisfied"


def test_mpc_takes_the_least_violation():
    mission = stlc.parse(CART + "plant { x' = u - 0.8 } task always[2, 2] x >= 1" + ENERGY)
    solution = mission.solve(method="mpc")
    assert solution.result["least_violation_steps"] > 0
    assert solution.trajectory["u"][1:] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("method", ["nlp", "milp", "mpc"])
def test_ctrl_c_leaves_an_attempt(method):
    def press(run):
        if run.stage != "compiling" and not run.results.interrupted:
            signal.raise_signal(signal.SIGINT)

    solution = stlc.load("specs/bench/doors_2.stl").solve(method=method, progress=press)
    assert solution.result["interrupted"] and solution.status == "not_found"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_does_not_wait_for_casadi_to_build(monkeypatch):
    released, usual = threading.Event(), casadi.nlpsol

    def endless(*arguments):
        signal.raise_signal(signal.SIGINT)
        assert released.wait(60)
        built.append(usual(*arguments))

    built = []
    monkeypatch.setattr(casadi, "nlpsol", endless)
    solution = stlc.parse(CART + "task eventually x >= 1").solve(method="nlp")
    assert solution.result["interrupted"] and not built
    released.set()


@pytest.mark.parametrize(("leaves", "printed"), [("", "ended"), ("exit_without_waiting(3)", "")])
def test_a_process_never_shuts_down_under_a_call_that_was_left_behind(leaves, printed):
    code = f"""import sys, time
from stlc._util.background import BackgroundCall, exit_without_waiting
BackgroundCall(lambda: (time.sleep({60 if leaves else 0.3}), print("ended"))).finishes(lambda: True)
{leaves}
sys.exit(3)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (3, printed)


@pytest.mark.parametrize("method", ["nlp", "milp", "mpc"])
@pytest.mark.parametrize(
    ("rest", "data", "optimum"),
    [
        ("task always[0.3, 1.9] x >= 0.28", None, 0.34),  # the window starts within a step
        ("task always x + u <= 0.9 and eventually x >= 0.7", None, None),  # a step's end has its own input
        ("signal w task always x >= w", {"t": [0, 1.05, 1.1, 2], "w": [-1, 0.5, -1, -1]}, 0.25 / 1.01),
        ("task always (t > 1 implies x >= 0.5)", None, 0.25),
    ],
)
def test_what_happens_between_samples_is_planned_for(method, rest, data, optimum):
    solution = stlc.parse(CART + rest + ENERGY).solve(method=method, data=data)
    assert solution.status == "satisfied"
    assert optimum is None or solution.cost == pytest.approx(optimum, rel=2e-3)


def test_an_unstable_system_keeps_to_the_plan_that_was_transcribed():
    assert stlc.load("specs/fields/cart_pole.stl").solve(method="nlp", first=True).status == "satisfied"


@pytest.mark.parametrize(
    "rest",
    [
        "limit t - 0.3 <= 0 or u <= 0 task eventually x >= 3.5",  # the fourth sample is past 0.3 by rounding
        "input y task always[0.1, 1] x + 1e-12 * y >= 50",
    ],
)
def test_milp_proves_nothing_from_rounding_or_a_dropped_coefficient(rest):
    text = "horizon 1 step 0.1 state x = 0 input u limit abs(u) <= 1 dynamics { next x = x + u } " + rest
    assert stlc.parse(text).solve(method="milp", first=True).status != "infeasible"

"""The words for requirements in `solve`: against `check` on the same samples, and against known optima."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize

import stlc
from stlc.errors import StlcError
from stlc.planning.confirm import Confirmer

CART = "horizon 4 step 0.2 state x = 1 input u limit abs(u) <= 2 dynamics { x' = u } "
WORDS = [
    "rate(x * u)",
    "initial(x + u)",
    "mean(x)",
    "count(rise(u > 0))",
    "duration(u > 0)",
    "mean(rate(u), 1)",
]
WINDOWS = ["delay(u, {})", "integral(x, {})", "mean(u, {})", "duration(u > 0, {})", "count(u > 0, {})"]


@pytest.mark.parametrize("step", [0.2, 0.04])  # the second has windows too long for a state-space form
def test_the_confirmation_gives_each_word_the_value_that_check_does(step):
    words = [*WORDS, *(form.format(width) for form in WINDOWS for width in (0, 0.03, 0.6, 3.1, 4, 9))]
    tasks = "".join(f"task always[{at}, {at}] {word} >= x " for word in words for at in (0, 0.4, 3.2, 4))
    mission = stlc.parse(CART.replace("0.2", str(step)) + tasks)
    instance = mission.instance()
    plan = Confirmer(instance).confirm(
        np.random.default_rng(0).uniform(-2, 2, (instance.problem.steps + 1, 1))
    )
    checked = mission.check({"x": plan.states[:, 0], "u": plan.inputs[:, 0]})
    assert plan.tasks == pytest.approx(
        {name: task.robustness for name, task in checked.tasks.items()}, abs=1e-9
    )


def least_cost(rows, bound):
    """Of the sum of (u - t)² over 20 steps, with some sums of u bounded."""
    wish = np.arange(20) * 0.2
    found = minimize(
        lambda u: (0.2 * (u - wish) @ (u - wish), 0.4 * (u - wish)),
        np.zeros(20),
        jac=True,
        method="SLSQP",
        bounds=[(-2, 2)] * 20,
        constraints=LinearConstraint(rows, ub=bound),
        options={"ftol": 1e-12},
    )
    return found.fun


AGO = np.arange(1, 21)[:, None] - np.arange(20)  # the steps from each input to each later sample
SINCE, LAST_FIVE = AGO >= 1, (AGO >= 1) & (AGO <= 5)


@pytest.mark.parametrize(
    ("task", "rows", "bound"),
    [
        ("always mean(u, 1) <= 1.2", LAST_FIVE / LAST_FIVE.sum(axis=1, keepdims=True), 1.2),
        ("always integral(u, 1.1) <= 1", 0.2 * LAST_FIVE + 0.1 * (AGO == 6), 1),
        ("always mean(u) <= 0.7", SINCE / SINCE.sum(axis=1, keepdims=True), 0.7),
        ("always rate(u) <= 0.3", np.diff(np.eye(20), axis=0) / 0.2, 0.3),
        ("always x - delay(x, 1s) <= 1", 0.2 * LAST_FIVE, 1),
        ("always x - initial(x) <= 3", 0.2 * SINCE, 3),
        ('"REQ-1" = integral(u) <= 3', 0.2 * SINCE[-1:], 3),
        ("final(x) <= 4", 0.2 * SINCE[-1:], 3),
    ],
)
def test_a_plan_is_optimal_and_passes_check(task, rows, bound):
    mission = stlc.parse(f"{CART} task {task} minimize integral((u - t)^2)")
    solution = mission.solve(threads=1)
    assert (solution.status, mission.check(solution.trajectory).verdict) == ("satisfied", "satisfied")
    assert solution.cost == pytest.approx(least_cost(rows, bound), rel=1e-3)


def test_a_history_fills_the_window():
    mission = stlc.parse(f"{CART} task always mean(u, 1) <= 1.2 minimize integral((u - t)^2)")
    whole = mission.solve(threads=1)
    rest = mission.solve(threads=1, history={name: row[:12] for name, row in whole.trajectory.items()})
    assert (rest.status, rest.cost) == ("satisfied", pytest.approx(whole.cost, rel=1e-3))


def test_a_deadline_as_a_task():
    solution = stlc.parse(f"{CART} task time_to(x >= 3) <= 2s minimize integral(u^2)").solve(threads=1)
    assert (solution.status, solution.cost) == ("satisfied", pytest.approx(2, rel=1e-3))


def test_a_delay_in_the_dynamics():
    mission = stlc.parse(
        "horizon 3 step 0.5 state x = 0 input u limit abs(u) <= 9 dynamics { x' = delay(u, 1s) }"
        " task always[0, 0] u == 0 task eventually x >= 3 minimize integral(u^2)"
    )
    solution = mission.solve(threads=1)
    assert solution.status == "satisfied"
    assert solution.trajectory["x"] == pytest.approx([0, 0, 0, 0, 1, 2, 3], abs=1e-3)


def test_a_switch_keeps_to_its_duty_cycle_and_its_starts():
    mission = stlc.parse(
        "horizon 10 step 0.5 state room = 20 input on in {0, 1} dynamics { room' = 1 - 0.1 * room + 3 * on }"
        " task always 18 <= room <= 23 task always duration(on > 0.5, 3) <= 1"
        " task always count(rise(on > 0.5)) <= 3 minimize integral(on)"
    )
    solution = mission.solve(threads=1, first=True)
    assert (solution.status, mission.check(solution.trajectory).verdict) == ("satisfied", "satisfied")


def test_an_equation_cannot_look_back_any_distance():
    mission = stlc.parse(
        "horizon 9 step 0.01 state x = 0 input u dynamics { x' = delay(u, 5) } task always x < 1"
    )
    with pytest.raises(StlcError, match="can look back 200 steps"):
        mission.solve()

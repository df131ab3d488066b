"""The methods with the thesis's own funnels and settings."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import stlc
from stlc.ir.expr import evaluate, var
from stlc.planning.run import Run
from stlc.solvers.pi2 import Exploration, Learner, prepare, rollouts_for
from stlc.solvers.pi2.guidance import gain
from stlc.solvers.pi2.objective import penalty_at, weights

THESIS = Path(__file__).parents[2] / "specs/thesis"


def load(name, *edits):
    text = (THESIS / f"{name}.stl").read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return stlc.parse(text)


def medians(mission, **options):
    solutions = [mission.solve(seed=seed, threads=1, **options) for seed in range(5)]
    return np.median([(solution.cost, solution.robustness) for solution in solutions], axis=0)


def learner_of(mission):
    run = Run(mission.instance())
    learner = Learner(run, rollouts_for(run.instance), Exploration(40, 1e-3, 1e-5))
    prepare(learner, run.problem.settings)
    return learner


@pytest.mark.parametrize(
    ("name", "cost", "robustness"),
    [("reach", 4.55, 0.04), ("stay", 10.3, 0.02), ("unicycle", 11.0, 0.02), ("convoy", 7.9, 0)],
)
def test_the_case_studies(name, cost, robustness):
    found = medians(load(name))
    assert found[0] <= cost and found[1] >= robustness


def test_figure_5_1_starts_where_the_thesis_does():
    solution = load(
        "reach", ("iterations = 25", "iterations = 0"), ("step 0.05", "step 0.05 using euler")
    ).solve()
    assert solution.cost == pytest.approx(8.85) and solution.robustness == pytest.approx(0.0347, abs=5e-5)


def test_guidance_and_adaptation_each_help():
    unguided = medians(load("convoy", ("improved", "linear")), method="pi2")
    assert unguided[1] < 0 < medians(load("convoy"))[1]
    assert medians(load("stay"))[0] < 0.8 * medians(load("stay"), method="gpi2")[0]


@pytest.mark.parametrize("metric", ["ag", "smooth"])
def test_a_metric_steers_the_search_and_not_the_report(metric):
    mission = load("reach", ("method = gpi2", f"method = gpi2 metric = {metric}"))
    solution = mission.solve()
    assert solution.robustness == pytest.approx(mission.robustness(solution.trajectory))
    assert solution.robustness > 0 and (solution.inputs != load("reach").solve().inputs).any()


def test_the_gain_of_equation_a_1():
    def at(*depths):
        return evaluate([gain(var("depth"))], {var("depth"): np.array(depths)})[0]

    assert at(0, 0.4, 0.8, 1) == pytest.approx([0, 0.4, 0.8, 2], abs=1e-3)
    for joint in (0.8, 1):
        left, right = np.diff(at(joint - 1e-6, joint, joint + 1e-6))
        assert left == pytest.approx(right, rel=1e-3)


@pytest.mark.parametrize("law", ["simple", "improved"])
def test_the_laws_against_their_equations(law):
    states = np.random.default_rng(0).uniform(0, 4, (2, 201))
    with learner_of(load("reach", ("guidance = simple", f"guidance = {law}"))) as learner:
        found, lower, upper = learner.along(states)[0], learner.funnels.lower, learner.funnels.upper
    for k, x in enumerate(states.T):
        away = x - np.array([[1, 3.5], [2.5, 2]])
        distances, signs = np.linalg.norm(away, axis=1), np.array([-1, 1])
        v = (signs / distances)[:, None] * away
        xi = np.maximum((upper[:, k] - signs * (distances - [0.2, 1.2])) / (upper - lower)[:, k], 0)
        alpha, (kappa,) = xi / xi.sum(), evaluate([gain(var("depth"))], {var("depth"): xi})
        matrix = (1.05 * np.eye(2)) if law == "simple" else v.T * alpha @ v + 0.05 * np.eye(2)
        np.testing.assert_allclose(
            found[:, k], np.linalg.solve(matrix, alpha * kappa @ v), rtol=1e-8, atol=1e-12
        )


def test_the_augmented_law_against_equation_4_17():
    """With one predicate, |v| = |cos e| for a heading that is e off the goal's bearing."""
    mission = stlc.parse("""horizon 2 step 0.1  state p = [0, 0]  state heading = 0  input speed  input turn
        dynamics { p' = speed * [cos(heading), sin(heading)]  heading' = 5 * turn }
        predicate goal = norm(p - [3, 0]) <= 0.2  task eventually goal
        funnel goal { lower = -2  upper = 0.2 }
        solver { method = gpi2  steering = aug  regularization = 0.2  covariance = 1e-3 }""")
    errors = np.linspace(-3, 3, 21)
    with learner_of(mission) as learner:
        turns = learner.along(np.array([0 * errors, 0 * errors, errors]))[0][1]
    v_aug = -5 * np.sign(np.cos(errors)) * np.sin(errors)
    (kappa,) = evaluate(
        [gain(var("depth"))], {var("depth"): np.maximum(0.9 - np.abs(np.cos(errors)), 0) / 0.8}
    )
    np.testing.assert_allclose(turns, kappa * v_aug / (v_aug**2 + 0.2), atol=1e-6)
    assert np.abs(turns).max() > 0.2


def test_the_update_is_the_weighted_mean_and_covariance():
    shares = np.random.default_rng(0).dirichlet(np.ones(40))
    with learner_of(load("convoy")) as learner:
        learner.roll()
        draws = learner.population._shared.draws.transpose(2, 1, 0, 3).reshape(1001, 6, -1)[:1000, :, :40]
        assert draws.var() == pytest.approx(1e-3, rel=0.02)
        learner.update(shares, nesterov=False)
    np.testing.assert_allclose(learner.feedforward[:, :1000], (draws @ shares).cumsum(0).T, atol=1e-6)
    for k in (0, 249, 250, 999):
        expected = np.linalg.cholesky(np.cov(draws[k], aweights=shares, ddof=0) + 1e-5 * np.eye(6))
        np.testing.assert_allclose(learner._factor[:, k], expected[np.tril_indices(6)], atol=1e-6)


def test_weights_and_penalties():
    expected = np.array([1, np.exp(-3), np.exp(-6), 0, 0])
    assert weights(np.array([1, 2, 3, 1e30, np.inf]), 3, 0.5) == pytest.approx(expected / expected.sum())
    assert weights(np.array([2.0, 2, 5]), 3, 0.5) == pytest.approx([0.5, 0.5, 0])
    assert weights(np.full(3, np.inf), 3, 0.5) is None
    assert [penalty_at(share, (2, 10), False) for share in (0, 1 / 3, 1)] == pytest.approx([2, 4, 10])


@pytest.mark.parametrize("name", ["stay", "unicycle"])
def test_adaptation_moves_the_funnel_and_keeps_the_inputs(name):
    with learner_of(load(name)) as learner:
        learner.roll_mean()
        inputs, lower = learner.mean_inputs, learner.funnels.lower
        learner.adapt(0.5)
        learner.roll_mean()
    assert (learner.funnels.lower - lower).max() > 1
    np.testing.assert_allclose(learner.mean_inputs, inputs, atol=2e-3)


@pytest.mark.parametrize("name", ["reach", "unicycle"])
def test_the_policy_is_the_guided_law(name):
    solution = load(name).solve()
    times, states = solution.trajectory["t"][:-1], solution.states
    followed = [solution.policy(t, x) for t, x in zip(times, states)]
    np.testing.assert_allclose(followed, solution.inputs[:-1], atol=2e-3)
    assert np.abs(solution.policy(times[-1], states[-2] + 0.2) - followed[-1]).max() > 0.01
    assert set(solution.funnels) == {"goal", "clear"}


@pytest.mark.parametrize("name", ["reach_noisy", "unicycle"])
def test_the_seed_alone_decides_the_plan(name):
    mission = load(name)
    plans = [mission.solve(seed=1, threads=threads).inputs for threads in (1, 2, 5)]
    with ThreadPoolExecutor(2) as pool:
        plans += pool.map(lambda _: mission.solve(seed=1, threads=2).inputs, range(2))
    assert (
        all((plan == plans[0]).all() for plan in plans) and (mission.solve(seed=2).inputs != plans[0]).any()
    )


def test_a_generic_cpu_finds_as_good_a_plan():
    code = f"import stlc; s = stlc.load({str(THESIS / 'reach.stl')!r}).solve(); print(s.cost, s.robustness)"
    variables = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    cost, robustness = map(
        float, subprocess.check_output([sys.executable, "-c", code], env=variables).split()
    )
    assert cost <= 4.6 and robustness >= 0.03


def test_an_interrupt_keeps_the_best_so_far():
    def interrupt(run):
        if len(run.results.curve) == 30 and not pressed:
            pressed.append(True)
            raise KeyboardInterrupt

    pressed = []
    solution = load("stay").solve(progress=interrupt)
    assert solution.result["interrupted"] and solution.cost < 12 and solution.robustness > 0


def test_a_time_limit_and_first_end_the_run():
    mission = load("reach", ("iterations = 25", "iterations = 1e9"))
    assert mission.solve(time_limit=0.05).robustness > 0
    assert mission.solve(first=True).status == "satisfied"


def test_bad_funnels_and_sizes_are_refused():
    with pytest.raises(stlc.MissionError, match="funnel of `clear` is not open at t = 0.45"):
        load("reach", ("lower = 0.05", "lower = 0.06 + t")).solve()
    with pytest.raises(stlc.StlcError, match="samples"):
        load("reach", ("samples = 100", "samples = 1e9")).solve()

"""Under noise or uncertain params, a plan is `satisfied` only if enough of its policy's runs succeed.

Plans are chosen on one set of noisy runs, and the result's rate is measured on another. So choosing the best
of many plans does not flatter it.
"""

import math

import numpy as np

from stlc._util.interrupts import uninterrupted
from stlc.control.monte_carlo import SHARE, Simulator
from stlc.control.policy import Policy
from stlc.control.simulation import Simulation
from stlc.control.tracking import policy_for
from stlc.ir.problem import Problem
from stlc.planning.plan import Law, Plan
from stlc.planning.run import Run

FEWEST_RUNS, MOST_RUNS = 1024, 2**17
EXPECTED_FAILURES = 20  # of a plan at just the required rate, which so many show to within a quarter
SAFE_SHARE = 0.5  # of the allowed failures: a plan with no more will hardly fall short on other noise
TRIAL_SEEDS = 2**40  # from here on, the seeds of the noise that plans are chosen on


def runs_for(problem: Problem) -> int:
    allowed = max(1 - problem.settings.success, 1 / MOST_RUNS)
    return min(max(round(EXPECTED_FAILURES / allowed), FEWEST_RUNS), MOST_RUNS)


class Trials:
    """Simulates a run's plans, to choose between them."""

    def __init__(self, run: Run) -> None:
        self._instance, self._options = run.instance, run.options
        self._simulator = Simulator(run.instance)
        self._required = run.problem.settings.success

    def simulate(self, plan: Plan, law: Law | None, runs: int | None = None) -> Simulation:
        return self._simulator.run(
            policy_for(self._instance, plan, law),
            runs or runs_for(self._instance.problem),
            seed=self._options.seed + TRIAL_SEEDS,
            threads=self._options.threads,
        )

    def is_safe(self, trial: Simulation) -> bool:
        return 1 - trial.success_rate <= SAFE_SHARE * (1 - self._required)

    def screen(self, plan: Plan, law: Law | None) -> bool:
        """For `Run.screen`. A few runs are enough to turn most plans down."""
        has_chance = self.simulate(plan, law, SHARE).success_rate >= self._required
        return has_chance and self.is_safe(self.simulate(plan, law))


def assess(run: Run) -> None:
    """Measure the success rate of the best plan. Until that is done, the plan counts as unreliable."""
    results, problem, plan = run.results, run.problem, run.results.best
    assert plan is not None
    results.unreliable = "it was interrupted before its success rate under noise was measured"
    with run.interruptible(), uninterrupted():
        policy = policy_for(run.instance, plan, results.law)
        simulation = success(run, policy)
        results.statistics["success_rate"] = simulation.success_rate
        is_enough = simulation.success_rate >= problem.settings.success
        results.unreliable = None if is_enough else _shortfall(problem, simulation)
    if results.unreliable:
        results.first_satisfying = None
    elif plan.confirmed and results.first_satisfying is None:
        results.first_satisfying = run.clock.seconds


def success(run: Run, policy: Policy) -> Simulation:
    """The runs that a result reports. `simulate` gives the same for that seed and number."""
    options = run.options
    return Simulator(run.instance).run(
        policy, runs_for(run.problem), seed=options.seed, threads=options.threads
    )


def _shortfall(problem: Problem, simulation: Simulation) -> str:
    finite = simulation.finite
    failures = {"the states are not finite": ~finite}
    failures |= {f"`{name}` fails": finite & (values < 0) for name, values in simulation.tasks.items()}
    for limit, values in zip(problem.limits, simulation.limits):
        failures[f"the limit `{limit.text}` is broken"] = finite & (values < 0)
    what = max(failures, key=lambda name: np.count_nonzero(failures[name]))
    # Rounded down, so that a rate just short of the required one does not print as it.
    digits = 1 if problem.settings.success <= 0.99 else 3
    rate = math.floor(simulation.success_rate * 10 ** (digits + 2)) / 10**digits
    required = 100 * problem.settings.success
    return (
        f"only {rate:g}% of {simulation.runs:,} simulated runs succeed, and {required:g}% must: "
        f"{what} in {np.count_nonzero(failures[what]):,} of them"
    )

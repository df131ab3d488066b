"""How a plan fares under the mission's noise."""

from stlc.control.monte_carlo import Simulation, Simulator
from stlc.control.tracking import policy_for
from stlc.planning.plan import Law, Plan
from stlc.planning.run import Run

RUNS = 1024


def success(run: Run, plan: Plan, law: Law | None = None, trial: int = 0) -> Simulation:
    """Trial 0 is the one reported. Others draw other noise, so that choosing by them does not flatter it."""
    options = run.options
    policy = policy_for(run, plan, law)
    return Simulator(run.instance).run(policy, RUNS, seed=options.seed + trial, threads=options.threads)

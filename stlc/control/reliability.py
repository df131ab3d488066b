"""How a plan fares under the mission's noise."""

from typing import Any

from stlc.control.monte_carlo import Simulation, Simulator
from stlc.control.tracking import policy_for
from stlc.planning.plan import Law, Plan
from stlc.planning.run import Run

RUNS = 1024


def success(run: Run, plan: Plan, law: Law | None = None, trial: int = 0) -> Simulation:
    """Trial 0 is the one reported. Others draw other noise, so that choosing by them does not flatter it."""
    simulator = run.compiled(Simulator, lambda: Simulator(run.problem))
    given: dict[str, Any] = {"signals": run.signal_rows[:, : run.problem.steps + 1], "threads": run.threads}
    past = (run.known, run.start) if run.start else None
    return simulator.run(policy_for(run, plan, law), RUNS, seed=run.seed + trial, past=past, **given)

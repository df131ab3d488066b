"""`milp`: the mixed-integer encoding on HiGHS, for missions with linear dynamics and comparisons.

HiGHS takes no quadratic cost, so squares are bounded from below by tangents. Each answer is refined
on the true cost with its choices fixed, and adds the tangents at that plan (Duran and Grossmann, 1986).
"""

import math
from contextlib import closing
from subprocess import DEVNULL
from typing import Any

import numpy as np

from stlc._util.processes import Child
from stlc.codegen.clock import compiling
from stlc.planning.run import Run
from stlc.solvers.baselines import highs
from stlc.solvers.baselines.encoding import Encoding
from stlc.solvers.baselines.linear import check_linear
from stlc.solvers.baselines.model import Model
from stlc.solvers.baselines.refinement import Refiner, refining
from stlc.solvers.baselines.transcription import Transcription

CLEARANCE = 2e-5  # in scaled units; well above HiGHS's tolerance
GAP = 0.01  # the search ends when the best plan is this close to the bound
ROUNDS = 3
NODES = 3000  # of branch and bound in a round, where there is no time limit


def solve(run: Run) -> None:
    check_linear(run.problem)

    def abandoned() -> bool:
        return run.results.interrupted or run.clock.seconds > (run.options.time_limit or math.inf) + 1

    with closing(Child(highs.solve, abandoned, stderr=DEVNULL)) as solver, refining(run) as refiner:
        with compiling():
            encoding = Encoding(refiner.form, CLEARANCE)
        run.report("looking for any plan")
        status, point, _ = _ask(solver, encoding, with_cost=False)
        if status == "Infeasible":
            run.report("looking for a proof")
            encoding = Encoding(Transcription(refiner.model), -CLEARANCE)
            status, point, _ = _ask(solver, encoding, with_cost=False)
        if status == "Infeasible":
            _conclude(refiner.model, encoding)
        elif point is None and not run.over:
            run.results.notes.append(f"HiGHS found no plan: {status.lower()}")
        if point is not None:
            _improve(solver, encoding, refiner, point)


def _improve(solver: Child, encoding: Encoding, refiner: Refiner, point: np.ndarray) -> None:
    model, run, form = refiner.model, refiner.model.run, encoding.form
    status, bound = "Optimal", -math.inf
    for turn in range(ROUNDS + 1):
        iterate, plan = refiner.confirmed(refiner.descend(point[: form.z.numel()]))
        best = model.offer(plan)
        value = best.objective if form.problem.cost else best.objective + form.problem.margin
        close = best.confirmed and value - bound <= GAP * max(abs(value), 1e-9 * form.cost_scale)
        if run.over or turn == ROUNDS or close or status != "Optimal":  # more tangents would not help
            break
        run.report(f"minimising, round {turn + 1}")
        encoding.epigraph.touch(iterate.z)
        status, point, lowest = _ask(solver, encoding, with_cost=True)
        bound = max(bound, (lowest + encoding.constant) * form.cost_scale)
        if point is None:
            break
    if not encoding.epigraph.whole:
        run.results.notes.append(
            "the MILP left out the terms of the cost that are not linear, squares or absolute values"
        )
    elif 2 in encoding.epigraph.powers:
        run.results.notes.append(
            "the MILP bounded the quadratic cost by tangents; the plan was refined on the true cost"
        )
    if form.problem.cost and encoding.epigraph.whole and encoding.bounded and math.isfinite(bound):
        run.results.statistics["encoding_bound"] = bound


def _ask(solver: Child, encoding: Encoding, with_cost: bool) -> highs.Answer:
    run = encoding.form.model.run
    request = encoding.arguments(with_cost)
    options: dict[str, Any] = {"random_seed": run.options.seed % 2**31, "mip_rel_gap": GAP / 4}
    if run.options.time_limit is None:
        options["mip_max_nodes"] = NODES if with_cost else 30 * NODES
    else:  # leave time to refine the answer
        options["time_limit"] = max(0.93 * (run.options.time_limit - run.clock.seconds), 1e-3)
    try:
        return solver(*request, options)
    except ChildProcessError:
        return "Stopped", None, -math.inf


def _conclude(model: Model, encoding: Encoding) -> None:
    finding = "no inputs meet every task, margin and limit"
    if not model.is_plant:
        model.run.results.notes.append(f"on the model, {finding}; that proves nothing of the plant")
    elif not encoding.bounded:
        model.run.results.notes.append(
            f"{finding} within a guessed range; bound every input to make that a proof"
        )
    else:
        model.run.results.proof = f"{finding}: HiGHS proved that a relaxation of the mission has no solution"

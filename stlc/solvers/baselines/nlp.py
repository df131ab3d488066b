"""`nlp`: multiple shooting on smooth robustness (Pant et al., 2017), with restarts, then exact refinement.

1. From random waypoints, minimise the cost while each choice's log-sum-exp robustness exceeds its own
   error, log(parts) / sharpness. The sharpness rises in four stages.
2. Refine the result with its witnesses fixed.
3. For a new optimum that is near the best, search over the witnesses' times.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import casadi as ca
import numpy as np

from stlc.planning.run import Run
from stlc.solvers.baselines.constraints import Constraints
from stlc.solvers.baselines.graph import ALL, ANY
from stlc.solvers.baselines.instants import Instants
from stlc.solvers.baselines.ipopt import Ipopt, built, casadi_session
from stlc.solvers.baselines.nominal import Nominal
from stlc.solvers.baselines.refinement import Candidate, WitnessSolver
from stlc.solvers.baselines.shooting import MOST_WRITTEN_OUT, Shooting
from stlc.solvers.baselines.transcription import Transcription
from stlc.solvers.baselines.translate import smooth

KNOTS = 50  # smooth robustness couples all samples, so its Hessian is dense and the search takes fewer
RESTARTS, PATIENCE = 16, 40  # the second holds while no plan is confirmed
AGREEING = 5  # this many starts that end at the best optimum end the search
SAME, PROMISING = 1e-4, 0.2  # shares of a merit
FIRST_PENALTY, LAST_PENALTY = 30.0, 500.0  # on the slacks. It rises while there is no plan.
OPTIONS = {"tol": 1e-3, "compl_inf_tol": 1e-2, "max_iter": 40, "mu_init": 0.1}


def solve(run: Run) -> None:
    nominal = Nominal(run)
    with casadi_session(run):
        for _, plan in multistart(WitnessSolver(nominal), RESTARTS):
            nominal.offer(plan)
    nominal.add_note()


def multistart(solver: WitnessSolver, restarts: int) -> Iterator[Candidate]:
    """Local optima, each with the confirmation's findings on it."""
    run, form = solver.run, solver.form
    rng, smoothed = np.random.default_rng(run.options.seed), Smoothed(run, form.shooting)
    found, merits, penalty = False, np.empty(0), FIRST_PENALTY
    for restart in range(PATIENCE):
        if restart == 0 and run.options.warm is not None:
            trace = solver.nominal.confirm(run.options.warm.inputs).trace
        else:
            run.report(f"start {restart + 1}")
            trace = smoothed.solve(form.random_trace(rng, rng.uniform(0.3, 1.5)), penalty, rng)
        if run.over and len(merits):
            return
        refined = solver.descend(form.pack(trace))
        candidate = solver.confirmed(refined)
        yield candidate
        found |= candidate.plan.confirmed

        is_new = not np.isclose(merits, refined.merit, SAME).any()
        merits = np.append(merits, refined.merit)
        best = merits.min()
        if is_new and refined.merit <= best + PROMISING * abs(best) and not run.over:
            candidate = solver.confirmed(solver.retime(refined))
            yield candidate
            found |= candidate.plan.confirmed
        if not found:
            penalty = min(1.5 * penalty, LAST_PENALTY)
        enough = len(merits) >= restarts or np.isclose(merits, best, SAME).sum() >= AGREEING
        if run.over or run.results.unbounded or (found and enough):
            return


class Smoothed:
    """Step 1. Its rows are the leaves that must hold whatever is chosen, and then the choices."""

    def __init__(self, run: Run, shooting: Shooting) -> None:
        self._run = run
        program = built(run, partial(self._program, shooting))
        # Expanded, scalar code is quicker, but slow to make.
        is_small = self._form.stride <= 4 and self._form.stride * shooting.substeps <= MOST_WRITTEN_OUT // 4
        self._ipopt = Ipopt(run, program, OPTIONS, expand=is_small)

    def _program(self, shooting: Shooting) -> dict[str, Any]:
        instance = shooting.instance
        instants = Instants(instance, stride=math.ceil(instance.problem.steps / KNOTS))
        constraints = Constraints(instants, bridged=instance.between_samples)
        self._form = form = Transcription(constraints, shooting)
        graph, count = form.graph, form.graph.leaf_count
        needed = np.flatnonzero(graph.needed([constraints.root]))
        self._plain = plain = needed[needed < count]
        choices = [node for node in needed.tolist() if node >= count and graph.gates[node - count][0] == ANY]
        soft = np.concatenate([~form.hard[plain], np.ones(len(choices), bool)])
        self._slacks, self._choices = int(soft.sum()), len(choices)

        settings = ca.MX.sym("settings", 3)
        sharpness, brief_weight, penalty = ca.vertsplit(settings)
        errors = np.log([max(len(graph.gates[node - count][1]), 1) for node in choices])
        robustness = smooth(graph, choices)(form.lifted, sharpness) - ca.DM(errors) / sharpness
        slacks = ca.MX.sym("slacks", self._slacks)
        sharing = ca.DM(ca.Sparsity.diag(len(soft)), 1)[:, np.flatnonzero(soft).tolist()]
        rows = ca.vertcat(form.lifted[plain.tolist(), :], robustness) + ca.mtimes(sharing, slacks)

        # What holds sample by sample, such as staying out of a wall, may count for less at first.
        first = graph.evaluate(constraints.step, dict.fromkeys((ALL, ANY), partial(min, default=0)))
        last = graph.evaluate(constraints.step, dict.fromkeys((ALL, ANY), partial(max, default=0)))
        brief = [*~constraints.is_limit[plain], *(last[node] - first[node] <= 1 for node in choices)]
        weights = 1 + (brief_weight - 1) * ca.DM(np.array(brief, float)[soft])
        objective = (form.cost + penalty * ca.dot(weights, slacks)) * form.size
        if len(form.times):  # arrivals are left to the refinement, and effort stands in: it shortens paths
            objective += ca.sumsqr(form.z[form.places[form.inputs].ravel().tolist()])
        return {
            "x": ca.vertcat(form.z, slacks),
            "p": settings,
            "f": objective,
            "g": ca.vertcat(form.defects, rows),
        }

    def solve(self, trace: np.ndarray, penalty: float, rng: np.random.Generator) -> np.ndarray:
        form, free = self._form, self._form.freedom()
        free.low[form.times] = free.high[form.times] = 1
        floors = np.append(np.where(free.leaves[self._plain], 0, -np.inf), np.zeros(self._choices))
        bounds = free.bounds(self._slacks, floors)
        sharpnesses = np.geomspace(10 ** rng.uniform(0, 1.3), 10 ** rng.uniform(1.5, 2.5), 4)
        brief_weights = [*np.geomspace(10 ** rng.uniform(-2.5, 0), 1, 3), 1]
        x = np.append(form.pack(trace), np.zeros(self._slacks))
        for stage in zip(sharpnesses, brief_weights):
            x = self._ipopt.solve(x0=x, p=[*stage, penalty], **bounds)["x"]
            if self._run.over:
                break
        return form.unpack(x[: form.z.numel()])

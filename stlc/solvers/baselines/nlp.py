"""`nlp`: multiple shooting on smooth robustness, with continuation and restarts, then exact refinement."""

import math
from collections.abc import Iterator
from functools import partial

import casadi as ca
import numpy as np

from stlc.codegen.clock import compiling
from stlc.planning.run import Run
from stlc.solvers.baselines.logic import ALL, ANY
from stlc.solvers.baselines.model import Model
from stlc.solvers.baselines.refinement import Judged, Refiner, refining
from stlc.solvers.baselines.transcription import Transcription
from stlc.solvers.baselines.translate import Ipopt, smooth

KNOTS = 50  # smooth robustness couples all samples, so its Hessian is dense and the search takes fewer
RESTARTS, PATIENCE = 16, 40  # the second holds while no plan is confirmed
AGREEING = 5  # this many starts that end at the best optimum end the search


def solve(run: Run) -> None:
    with refining(run) as refiner:
        for _, plan in search(refiner, RESTARTS):
            refiner.model.offer(plan)


def search(refiner: Refiner, restarts: int) -> Iterator[Judged]:
    """Local optima, each with the model's verdict on it."""
    model, run = refiner.model, refiner.model.run
    rng, form = np.random.default_rng(run.options.seed), refiner.form
    with compiling():
        smoothed = Smoothed(model)
    found, merits, penalty = False, np.empty(0), 30.0
    for restart in range(PATIENCE):
        if restart == 0 and run.options.warm is not None:
            trace = model.rollout(run.options.warm.inputs).trace
        else:
            run.report(f"start {restart + 1}")
            trace = smoothed.solve(model.random_trace(rng, rng.uniform(0.3, 1.5)), penalty, rng)
        iterate = refiner.descend(form.pack(trace))
        yield (result := refiner.confirmed(iterate))
        found |= result.plan.confirmed
        is_new = not np.isclose(merits, iterate.merit, 1e-4).any()
        merits = np.append(merits, iterate.merit)
        best = merits.min()
        if is_new and iterate.merit <= best + 0.2 * abs(best) and not run.over:  # worth tuning its times
            yield (result := refiner.confirmed(refiner.retime(iterate)))
            found |= result.plan.confirmed
        penalty = penalty if found else min(1.5 * penalty, 500)  # with no plan, cost counts ever less
        enough = len(merits) >= restarts or np.isclose(merits, best, 1e-4).sum() >= AGREEING
        if run.over or (found and enough):
            return


class Smoothed:
    """Minimises the cost while each choice in the mission has a smooth robustness above its error."""

    def __init__(self, model: Model) -> None:
        self.form = form = Transcription(model, math.ceil(model.problem.steps / KNOTS), model.between_samples)
        graph, count = form.graph, len(form.graph.atom)
        needed = np.flatnonzero(graph.needed([form.root]))
        self.plain = needed[needed < count]
        choices = [node for node in needed.tolist() if node >= count and graph.gates[node - count][0] == ANY]
        soft = np.concatenate([~form.hard[self.plain], np.ones(len(choices), bool)])
        slacks = ca.MX.sym("slacks", int(soft.sum()))
        sharpness, care, penalty = ca.vertsplit(settings := ca.MX.sym("settings", 3))
        joins = (dict.fromkeys((ALL, ANY), partial(pick, default=0)) for pick in (min, max))
        first, last = (graph.evaluate(graph.sample, each) for each in joins)
        # What holds sample by sample, such as staying out of a wall, may count for less at first.
        brief = [*~form.is_limit[self.plain], *(last[node] - first[node] <= 1 for node in choices)]
        weights = 1 + (care - 1) * ca.DM(np.array(brief, float)[soft])
        excess = np.log([max(len(graph.gates[node - count][1]), 1) for node in choices])
        robustness = smooth(graph, choices)(form.lifted, sharpness) - ca.DM(excess) / sharpness
        sharing = ca.DM(ca.Sparsity.diag(len(soft)), 1)[:, np.flatnonzero(soft).tolist()]
        bounds = ca.vertcat(form.lifted[self.plain.tolist(), :], robustness) + ca.mtimes(sharing, slacks)
        # Arrival times are left to the refinement. Until then, effort stands in for them: it shortens paths.
        effort = ca.sumsqr(form.z[form.places[model.inputs].ravel().tolist()]) * bool(form.goals)
        program = {
            "x": ca.vertcat(form.z, slacks),
            "p": settings,
            "f": (form.cost + penalty * ca.dot(weights, slacks)) * form.size + effort,
            "g": ca.vertcat(form.defects, bounds),
        }
        self.slacks, self.choices = slacks.numel(), len(choices)
        options = {"tol": 1e-3, "compl_inf_tol": 1e-2, "max_iter": 40, "mu_init": 0.1}
        # Expanded, scalar code is quicker, but slow to make.
        self.ipopt = Ipopt(model.run, program, options, expand=form.stride <= 4)

    def solve(self, trace: np.ndarray, penalty: float, rng: np.random.Generator) -> np.ndarray:
        form, free = self.form, self.form.freedom()
        free.low[form.times] = free.high[form.times] = 1
        floors = np.append(np.where(free.leaves[self.plain], 0, -np.inf), np.zeros(self.choices))
        x, bounds = np.append(form.pack(trace), np.zeros(self.slacks)), free.bounds(self.slacks, floors)
        sharpness = np.geomspace(10 ** rng.uniform(0, 1.3), 10 ** rng.uniform(1.5, 2.5), 4)
        for stage in zip(sharpness, [*np.geomspace(10 ** rng.uniform(-2.5, 0), 1, 3), 1]):
            x = self.ipopt.solve(x0=x, p=[*stage, penalty], **bounds)["x"]
        return form.unpack(x[: form.z.numel()])

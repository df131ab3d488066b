"""From a plan that nearly works to a local optimum that meets the margins exactly.

A plan names its witnesses: the part and the time that carry each `or`, `eventually` and `until`.
With those fixed, what is left is smooth and sparse. One solver serves all choices of them, since
a leaf that is no witness just loses its bound. Slacks keep it feasible, and so least-violating.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from stlc._util.interrupts import on_interrupt
from stlc.codegen.clock import compiling
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.baselines.logic import ANY
from stlc.solvers.baselines.model import Model
from stlc.solvers.baselines.transcription import Transcription
from stlc.solvers.baselines.translate import Ipopt

FINER = 16
PENALTY = 300  # on a task's slack, against the scaled cost; a limit's counts ten times more
BACK_OFF = 3e-7  # keeps the solver's tolerance on the safe side of a bound
NEAR = 1e-5  # a gap this close to zero counts as met
OPTIONS = {"tol": 1e-6, "constr_viol_tol": 1e-9, "compl_inf_tol": 1e-5, "bound_relax_factor": 0}
WARM = {"warm_start_init_point": "yes", "mu_init": 1e-6} | {
    f"warm_start_{name}_push": 1e-10 for name in ("bound", "slack_bound", "mult_bound")
}


@dataclass(frozen=True, eq=False)
class Iterate:
    z: np.ndarray
    merit: float  # the scaled cost, with the penalties
    violation: float
    root: int  # of the graph
    witnesses: np.ndarray  # which leaves
    floors: np.ndarray  # what each leaf must reach if it is one
    solver: dict[str, np.ndarray]  # for a warm start


class Judged(NamedTuple):
    iterate: Iterate
    plan: Plan  # the model's verdict on it


class Refiner:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.form = form = Transcription(model, bridged=model.between_samples)
        # The tasks share one slack a sample, and so do the limits on states.
        soft = np.flatnonzero(~form.hard)
        kinds, owners = np.unique((form.graph.sample + form.size * form.is_limit)[soft], return_inverse=True)
        slacks = ca.MX.sym("slacks", len(kinds))
        sharing = ca.DM(ca.Sparsity.triplet(len(form.hard), len(kinds), soft.tolist(), owners.tolist()), 1)
        penalty = ca.dot(ca.DM(np.where(kinds < form.size, PENALTY, 10 * PENALTY)), slacks)
        self.program = {
            "x": ca.vertcat(form.z, slacks),
            "f": (form.cost + penalty) * form.size,
            "g": ca.vertcat(form.defects, form.lifted + ca.mtimes(sharing, slacks)),
        }
        self.cold = Ipopt(
            model.run, self.program, OPTIONS | {"max_iter": 150, "mu_init": 1e-2, "mu_strategy": "adaptive"}
        )
        self.floors = BACK_OFF * ~form.equality

    @cached_property
    def warm(self) -> Ipopt:
        with compiling():
            return Ipopt(self.model.run, self.program, {**OPTIONS, **WARM, "max_iter": 40})

    def solve(
        self,
        z: np.ndarray,
        floors: np.ndarray,
        *,
        past: tuple[np.ndarray, int] | None = None,
        drift: Any = 0.0,
        warm: Iterate | None = None,
        root: int | None = None,
    ) -> Iterate:
        """The best plan with the witnesses of `z`, after a `past` trace, and with `drift` added a step."""
        form, model = self.form, self.model
        free = form.freedom(past)
        z = np.clip(z, free.low, free.high)
        root = warm.root if warm else form.root if root is None else root
        witnesses, arrivals = self.witnesses(z, free.leaves, root)
        z[form.times] = free.low[form.times] = free.high[form.times] = arrivals / (form.size - 1)
        drift = np.tile(drift / model.scale[model.states], form.size - 1)
        slacks = warm.solver["x"][len(z) :] if warm else np.zeros(self.program["x"].numel() - len(z))
        arguments = free.bounds(len(slacks), np.where(witnesses, floors, -np.inf), drift)
        arguments["x0"], found = np.append(z, slacks), None
        if warm:
            multipliers = {"lam_x0": warm.solver["lam_x"], "lam_g0": warm.solver["lam_g"]}
            found = self.warm.solve(**arguments, **multipliers)
        if found is None or not self.warm.solver.stats()["success"]:
            found = self.cold.solve(**arguments)
        outside = np.maximum(arguments["lbg"] - found["g"], found["g"] - arguments["ubg"]).clip(0).sum()
        merit = np.nan_to_num(found["f"][0] / form.size + 10 * PENALTY * outside, nan=np.inf)
        violation = found["x"][len(z) :].max(initial=0) + outside
        return Iterate(found["x"][: len(z)], merit, violation, root, witnesses, floors, found)

    def witnesses(self, z: np.ndarray, open_leaves: np.ndarray, root: int) -> tuple[np.ndarray, np.ndarray]:
        """The open leaves that carry the mission best, and the sample at which each `time_to` arrives."""
        form = self.form
        gaps = np.nan_to_num(form.gaps_at(z).full().ravel(), nan=-np.inf)
        # What the past has met costs nothing more, and what it has broken cannot be mended.
        past = np.where((gaps >= 0) & ~form.rises, 1e3, np.where(gaps + form.margins >= 0, gaps, gaps - 1e3))
        values = form.graph.values(np.where(open_leaves, gaps.clip(-999, 999), past))
        reached = np.array(values)[form.arrivals]
        arrivals = np.argmax(reached >= reached.max(axis=1, keepdims=True).clip(max=0) - NEAR, axis=1)
        chosen = form.arrivals[np.arange(len(arrivals)), arrivals].tolist()
        return form.graph.needed([root, *chosen], values)[: len(gaps)] & open_leaves, arrivals

    def descend(self, z: np.ndarray) -> Iterate:
        """Solve, and again for as long as the result names better witnesses."""
        best, open_leaves = self.solve(z, self.floors), self.form.freedom().leaves
        for _ in range(8):
            named, _ = self.witnesses(best.z, open_leaves, best.root)
            if self.model.run.over or (named == best.witnesses).all():
                break
            if not _gains(tried := self.solve(best.z, self.floors), best):
                break
            best = tried
        return best

    def retime(self, best: Iterate) -> Iterate:
        """Search over the witnesses' times, by taking them from the same path at another pace."""
        form, run = self.form, self.model.run
        ahead = np.arange(form.size - run.instance.start)
        change, sign = 0.3 if form.goals else 0.08, 1
        while change * len(ahead) >= 0.9 and not run.over and any(op == ANY for op, _ in form.graph.gates):
            for way in (sign, -sign):
                trace = form.unpack(best.z)
                for row in trace[: self.model.inputs.stop, run.instance.start :]:
                    row[:] = np.interp(ahead * (1 + change) ** way, ahead, row)
                if _gains(tried := self.solve(form.pack(trace), self.floors), best):
                    best, sign = tried, way
                    break
            else:
                change /= 2
        return best

    def confirmed(self, best: Iterate) -> Judged:
        """Bridging steps asks for more than the fine grid does, so try also without."""
        found = self._mended(best, 8)
        if found.plan.confirmed and best.root != self.form.unbridged and not self.model.run.over:
            looser = self.solve(best.z, self.floors, root=self.form.unbridged)
            if _gains(looser, best) and (other := self._mended(looser, 0)).plan.rank < found.plan.rank:
                return other
        return found

    def _mended(self, best: Iterate, attempts: int) -> Judged:
        """Raise the floors until rounding, and the sag between samples, no longer break the plan."""
        form, model = self.form, self.model
        for attempt in range(attempts + 1):
            plan = model.rollout(form.unpack(best.z)[model.inputs].T)
            if plan.confirmed or best.violation > NEAR or model.run.over or attempt == attempts:
                break
            sag = self._sag(best, plan) * 1.5 ** (attempt + 1)
            floors = np.where(sag > 0, form.gaps_at(best.z).full().ravel() + sag, best.floors)
            best = self.solve(best.z, floors + BACK_OFF * 3**attempt * ~form.equality, root=best.root)
        return Judged(best, plan)

    def _sag(self, best: Iterate, plan: Plan) -> np.ndarray:
        """How far each witness falls below zero in a step that it carries, on the last rollout."""
        form, graph = self.form, self.form.graph
        if not (self.model.between_samples and plan.finite):
            return np.zeros(len(best.floors))
        carried, dips = np.zeros((2, len(graph.atoms), form.size + 1))
        carried[graph.atom, graph.sample] = best.witnesses | (graph.sample == self.model.run.instance.start)
        fine = self.model.within_steps(plan, FINER)
        for number in np.unique(graph.atom[form.pointwise & best.witnesses]):
            atom = graph.atoms[number]
            lowest = self.model.on_trace([atom.large - atom.small], fine).reshape(-1, FINER).min(axis=1)
            dips[number, 1:-1] = np.nan_to_num(-lowest).clip(0) * carried[number, :-2] * carried[number, 1:-1]
        worst = np.maximum(dips[graph.atom, graph.sample], dips[graph.atom, graph.sample + 1])
        return worst / form.gap_scale


@contextmanager
def refining(run: Run) -> Iterator[Refiner]:
    """How each baseline starts and ends."""
    with on_interrupt(run.interrupt):  # CasADi would swallow or garble the exception
        with compiling():
            refiner = Refiner(Model(run))
        yield refiner
    if run.results.law:
        run.results.notes.append(
            "the plan was made on the `dynamics`, and misses on the plant: the trajectory is of its inputs "
            "alone, while the policy steers back to the plan and may do better"
        )


def _gains(tried: Iterate, best: Iterate) -> bool:
    if (tried.violation > NEAR) != (best.violation > NEAR):
        return best.violation > NEAR
    return tried.merit < best.merit - 1e-4 * abs(best.merit)

"""From a plan that nearly works to a local optimum that meets the margins exactly.

1. A plan names its witnesses: the part and the time that carry each `or`, `eventually` and `until`.
2. With those fixed, IPOPT minimises the cost plus an exact penalty on slacks, subject to the defects and
   to each witness reaching its floor. That is smooth and sparse. One solver serves all choices of
   witnesses, since any other leaf just loses its bound.
3. Until the confirmation passes it: correct the defects by the true steps, and raise the floors where
   the plan slips between samples.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from stlc.planning.plan import Plan
from stlc.solvers.baselines.constraints import Constraints
from stlc.solvers.baselines.graph import ANY
from stlc.solvers.baselines.instants import Instants
from stlc.solvers.baselines.ipopt import Ipopt, built
from stlc.solvers.baselines.nominal import Nominal
from stlc.solvers.baselines.shooting import Shooting
from stlc.solvers.baselines.transcription import Transcription

PENALTY = 300  # on a task's slack, against the scaled cost
LIMIT_PENALTY = 3000  # on a limit's, and on what a solve leaves outside its bounds
BACK_OFF = 3e-7  # keeps the solver's tolerance on the safe side of a bound
NEAR = 1e-5  # a gap this close to zero counts as met
SETTLED = 1e3  # the value of a leaf in the past, which is more than any open one's
DIVERGED = 1e6  # in scaled units: a confirmed plan with such inputs shows that the cost has no lower bound
MENDS, DESCENTS = 10, 8
OPTIONS = {"tol": 1e-6, "constr_viol_tol": 1e-9, "compl_inf_tol": 1e-5, "bound_relax_factor": 0}
COLD = {"max_iter": 150, "mu_init": 1e-2, "mu_strategy": "adaptive"}
WARM = {"max_iter": 40, "mu_init": 1e-6, "warm_start_init_point": "yes"} | {
    f"warm_start_{name}_push": 1e-10 for name in ("bound", "slack_bound", "mult_bound")
}


@dataclass(frozen=True, eq=False)
class Targets:
    """What one solve is asked for, besides its witnesses."""

    root: int  # of the graph
    floors: np.ndarray  # what each leaf must reach if it is a witness
    drift: Any = 0.0  # added to the states at each step: one row for all steps, or a row each


@dataclass(frozen=True, eq=False)
class Refined:
    z: np.ndarray
    merit: float  # the scaled cost, with the penalties
    violation: float
    asked: Targets
    witnesses: np.ndarray  # which leaves
    solver: dict[str, np.ndarray]  # for a warm start


class Candidate(NamedTuple):
    refined: Refined
    plan: Plan  # the confirmation's findings on it, without the plant


class WitnessSolver:
    def __init__(self, nominal: Nominal) -> None:
        self.nominal, self.run = nominal, nominal.run
        self.form = form = built(self.run, self._transcription)
        constraints = form.constraints
        # The tasks share one slack a sample, and so do the limits on states.
        soft = np.flatnonzero(~form.hard)
        kinds, owners = np.unique(
            (constraints.step + form.size * constraints.is_limit)[soft], return_inverse=True
        )
        slacks = ca.MX.sym("slacks", len(kinds))
        sharing = ca.DM(ca.Sparsity.triplet(len(form.hard), len(kinds), soft.tolist(), owners.tolist()), 1)
        penalty = ca.dot(ca.DM(np.where(kinds < form.size, PENALTY, LIMIT_PENALTY)), slacks)
        self._slacks = len(kinds)
        self._program = {
            "x": ca.vertcat(form.z, slacks),
            "f": (form.cost + penalty) * form.size,
            "g": ca.vertcat(form.defects, form.lifted + ca.mtimes(sharing, slacks)),
        }
        self._cold = Ipopt(self.run, self._program, OPTIONS | COLD)
        self._usual = Targets(constraints.root, BACK_OFF * ~constraints.equality)

    def _transcription(self) -> Transcription:
        instance = self.nominal.instance
        constraints = Constraints(
            Instants(instance, parts=1), bridged=instance.between_samples, with_unbridged=True
        )
        return Transcription(constraints, Shooting(instance))

    @cached_property
    def _warm(self) -> Ipopt:
        return Ipopt(self.run, self._program, OPTIONS | WARM)

    def solve(
        self,
        z: np.ndarray,
        asked: Targets,
        past: tuple[np.ndarray, int] | None = None,
        warm: Refined | None = None,
    ) -> Refined:
        """The best plan with the witnesses of `z`, after a `past` trace."""
        form = self.form
        free = form.freedom(past)
        z = np.clip(z, free.low, free.high)
        witnesses, arrivals = self._witnesses(z, free.leaves, asked.root)
        z[form.times] = free.low[form.times] = free.high[form.times] = arrivals / (form.size - 1)
        drift = np.broadcast_to(asked.drift / form.scale[form.states], (form.size - 1, form.states.stop))
        arguments = free.bounds(self._slacks, np.where(witnesses, asked.floors, -np.inf), drift.ravel())
        arguments["x0"] = np.append(z, warm.solver["x"][len(z) :] if warm else np.zeros(self._slacks))
        if warm:
            found = self._warm.solve(**arguments, lam_x0=warm.solver["lam_x"], lam_g0=warm.solver["lam_g"])
        if not (warm and self._warm.converged):
            found = self._cold.solve(**arguments)
        outside = np.maximum(arguments["lbg"] - found["g"], found["g"] - arguments["ubg"]).clip(0).sum()
        merit = np.nan_to_num(found["f"][0] / form.size + LIMIT_PENALTY * outside, nan=np.inf)
        violation = found["x"][len(z) :].max(initial=0) + outside
        return Refined(found["x"][: len(z)], merit, violation, asked, witnesses, found)

    def _witnesses(self, z: np.ndarray, open_leaves: np.ndarray, root: int) -> tuple[np.ndarray, np.ndarray]:
        """The open leaves that carry the mission best, and the sample at which each `time_to` arrives."""
        form, constraints = self.form, self.form.constraints
        gaps = np.nan_to_num(form.gaps_at(z), nan=-np.inf)
        # What the past has met costs nothing more, and what it has broken cannot be mended.
        past = np.where(gaps + form.margins >= 0, gaps, gaps - SETTLED)
        past[(gaps >= 0) & ~constraints.rises] = SETTLED
        values = form.graph.values(np.where(open_leaves, gaps.clip(1 - SETTLED, SETTLED - 1), past))
        reached = np.array(values)[constraints.arrivals]
        arrivals = np.argmax(reached >= reached.max(axis=1, keepdims=True).clip(max=0) - NEAR, axis=1)
        chosen = constraints.arrivals[np.arange(len(arrivals)), arrivals].tolist()
        return form.graph.needed([root, *chosen], values)[: len(gaps)] & open_leaves, arrivals

    def descend(self, z: np.ndarray) -> Refined:
        """Solve, and again for as long as the result names better witnesses."""
        best, open_leaves = self.solve(z, self._usual), self.form.freedom().leaves
        for _ in range(DESCENTS):
            named, _ = self._witnesses(best.z, open_leaves, self._usual.root)
            if self.run.over or (named == best.witnesses).all():
                break
            tried = self.solve(best.z, self._usual)
            if not _gains(tried, best):
                break
            best = tried
        return best

    def retime(self, best: Refined) -> Refined:
        """A pattern search over the witnesses' times, which takes them from the same path at another pace."""
        form, start = self.form, self.form.instance.start
        if not any(op == ANY for op, _ in form.graph.gates):
            return best
        ahead = np.arange(form.size - start)
        change, sign = 0.3 if len(form.times) else 0.08, 1
        while change * len(ahead) >= 0.9 and not self.run.over:
            for way in (sign, -sign):
                trace = form.unpack(best.z)
                for row in trace[: form.inputs.stop, start:]:
                    row[:] = np.interp(ahead * (1 + change) ** way, ahead, row)
                tried = self.solve(form.pack(trace), self._usual)
                if _gains(tried, best):
                    best, sign = tried, way
                    break
            else:
                change /= 2
        return best

    def confirmed(self, best: Refined) -> Candidate:
        """One reason for each whole step is more than the confirmation asks, so try also without."""
        found, unbridged = self._mended(best), self.form.constraints.unbridged
        if best.asked.root == unbridged or self.run.over:
            return found
        if not found.plan.confirmed and best.violation <= NEAR:
            return found
        looser = self.solve(best.z, replace(self._usual, root=unbridged, drift=found.refined.asked.drift))
        if not _gains(looser, best):
            return found
        return min(found, self._mended(looser, bridged=False), key=lambda each: each.plan.rank)

    def _mended(self, best: Refined, bridged: bool = True) -> Candidate:
        """Unless `bridged`, a slip ends it, since no floor keeps a plan from cutting a corner."""
        form, constraints = self.form, self.form.constraints
        for attempt in range(MENDS + 1):
            trace = form.unpack(best.z)
            plan = self._followed(trace, may_track=attempt > 0)
            if plan.confirmed or best.violation > NEAR or self.run.over or attempt == MENDS:
                break
            if plan.slips and not bridged:
                break
            gaps, factor = form.gaps_at(best.z), 1.5 ** (attempt + 1)
            raised = constraints.raised_floors(plan, best.witnesses, gaps, form.gap_scale, factor)
            floors = np.maximum(best.asked.floors, raised) + BACK_OFF * 2**attempt * ~constraints.equality
            best = self.solve(best.z, Targets(best.asked.root, floors, form.shooting.errors(trace)))
        if plan.confirmed and np.abs(best.z).max() > DIVERGED:
            self.run.results.unbounded = self.nominal.is_plant
        return Candidate(best, plan)

    def _followed(self, trace: np.ndarray, may_track: bool) -> Plan:
        """A trace's own inputs, or if they stray from its states, those of a controller that tracks it."""
        form, nominal = self.form, self.nominal
        plan = nominal.confirm(trace[form.inputs].T)
        strays = np.abs(plan.trace - trace)[form.states].max(axis=1) / form.scale[form.states]
        if plan.confirmed or not may_track or strays.max() < BACK_OFF:
            return plan
        return min(plan, nominal.confirm(nominal.tracked(trace)), key=lambda each: each.rank)


def _gains(tried: Refined, best: Refined) -> bool:
    if (tried.violation > NEAR) != (best.violation > NEAR):
        return best.violation > NEAR
    return tried.merit < best.merit - 1e-4 * abs(best.merit)

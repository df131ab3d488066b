"""The rules of a solution, checked with SciPy's integrator and the slow semantics, and none of stlc's own."""

import itertools
import math

import numpy as np
from reference import Trace
from scipy.integrate import solve_ivp

from stlc.ir import formula as f
from stlc.ir.expr import TIME, kinds, walk

POINTS = 100  # to a step
ROUNDING = 1e-9
BETWEEN = 2e-6  # of a comparison's scale, by which it may fail between samples
ACCURACY = 1e-4  # of a state's range, for the errors of all steps together
PATIENCE = 20_000  # calls of the dynamics, after which they are taken to chatter


class Chatters(Exception):
    pass


class Samples(Trace):
    """For a plan, what reads no state and no input is plainly true or false, and an equality has slack."""

    def _at(self, formula, i, mode, sign):
        if isinstance(formula, f.Compare) and mode != "robustness":
            if kinds(formula.value) <= {"time", "signal", "param", "prev"} and mode == "planned":
                return math.inf * (super()._at(formula, i, "verdict", sign) or -sign)
            if formula.relation == ("==" if sign > 0 else "!=") and self._is_nearly_equal(formula, i):
                return sign * (mode == "verdict")
        return super()._at(formula, i, mode, sign)

    def _is_nearly_equal(self, formula, i):
        ranges = [np.ptp(self.number(e)) for e in walk([formula.left, formula.right])]
        return abs(self.number(formula.left) - self.number(formula.right))[i] <= ROUNDING + 1e-6 * max(ranges)


class Instants(Trace):
    """Boolean semantics on whole arrays, since a fine grid has too many points for `Trace.signal`."""

    slack = BETWEEN

    def holds(self, formula, wanted=True):
        """At each point. Doubt is settled as `wanted` within the slack, and against it past the horizon."""
        if (formula, wanted) not in self.memo:
            self.memo[formula, wanted] = self._holds(formula, wanted)
        return self.memo[formula, wanted]

    def _holds(self, formula, wanted):
        match formula:
            case f.Compare(left, relation, right):
                a, b = self.number(left), self.number(right)
                room = {">": a - b, "<": b - a, "=": -abs(a - b), "!": abs(a - b)}[relation[0]]
                slack = self.slack * self._scale(left, right)
                return room >= -slack if wanted else ~(room <= slack)
            case f.Not(body):
                return ~self.holds(body, not wanted)
            case f.Named(_, body) | f.Exact(body):
                return self.holds(body, wanted)
            case f.And(parts):
                return np.all([self.holds(part, wanted) for part in parts] + [self.times > -1], axis=0)
            case f.Or(parts):
                return np.any([self.holds(part, wanted) for part in parts] + [self.times < -1], axis=0)
            case f.Implies(left, right):
                return ~self.holds(left, not wanted) | self.holds(right, wanted)
            case f.Previous(body, initially):
                return np.r_[[initially] * self.stride, self.holds(body, wanted)[: -self.stride]] > 0
            case f.Always(window, body):
                return ~self._until(window, self.times > -1, ~self.holds(body, wanted), not wanted)
            case f.Eventually(window, body):
                return self._until(window, self.times > -1, self.holds(body, wanted), wanted)
        kept, goal = self.holds(formula.left, wanted), self.holds(formula.right, wanted)
        return self._until(formula.window, kept, goal, wanted)

    def _scale(self, *sides):
        """The largest range of anything in a comparison, and at least one."""
        parts = [self.number(e) for e in walk(sides) if e.op == "var" or e in sides]
        return max([1.0, *(np.ptp(part[np.isfinite(part)]) for part in parts if np.isfinite(part).any())])

    def _until(self, window, kept, goal, wanted):
        if window.past:
            kept, goal = kept[::-1], goal[::-1]
        size, spacing = len(kept), self.times[1]
        now = np.arange(size)
        near = math.ceil(window.start / spacing - 1e-6)
        far = math.floor(min(window.end / spacing, near + size) + 1e-6)
        broken = np.minimum.accumulate(np.where(kept, size, now)[::-1])[::-1]
        first, last = np.minimum(now + near, size), np.minimum(np.minimum(now + far, broken), size - 1)
        goals = np.r_[0, np.cumsum(goal)]
        found = goals[np.maximum(last + 1, first)] > goals[first]
        if window.past:
            return found[::-1]
        runs_over = now + (far if window.end < math.inf else near) >= size
        return found | (runs_over & (broken == size) & (not wanted))


class Rules:
    """Arrays have a row for each variable. `signals(times)` gives the mission's signals."""

    def __init__(self, problem, signals=lambda times: ()):
        self.problem, self.signals = problem, signals

    def trace(self, states, inputs, stride=1, lead=0.0, known=(), kind=Samples):
        problem = self.problem
        times = np.arange(states.shape[1]) * problem.dt / stride
        values = problem.bindings | dict(zip(problem.x, states)) | dict(zip(problem.u, inputs)) | dict(known)
        values |= dict(zip(problem.w, self.signals((times + lead) * (1 + 1e-13)))) | {TIME: times + lead}
        return kind(times, values, stride, problem.margin)

    def steps(self, states, inputs, points=1):
        """Where the plant goes from each sample: [state, step, point], and whether that is only rough."""
        problem, samples = self.problem, self.trace(states, inputs)
        equations, calls = problem.plant or problem.dynamics, itertools.count()
        held = {expr: samples.number(expr) for expr in walk(equations) if expr.op == "prev"}

        def rates(lead, x, patience=PATIENCE):
            if next(calls) > patience:
                raise Chatters
            inside = np.clip(lead, 1e-11 * problem.dt, (1 - 1e-11) * problem.dt) if x is not states else 0
            trace = self.trace(x.reshape(states.shape), inputs, lead=inside, known=held)
            found = np.array([trace.number(equation) for equation in equations])
            found[:, -1] = 0  # no step follows the last sample
            return found.ravel()

        shares = np.arange(1, points + 1) / points
        if problem.integrator != "rk4":
            change = rates(0, states).reshape(states.shape)
            change = change - states if problem.integrator == "discrete" else change * problem.dt
            return (states[..., None] + change[..., None] * shares)[:, :-1], False
        span = {"t_span": (0, problem.dt), "y0": states.ravel(), "t_eval": shares * problem.dt}
        sizes = np.ptp(states, axis=1).repeat(states.shape[1])
        try:
            found, rough = (
                solve_ivp(rates, method="DOP853", rtol=1e-11, atol=1e-11 * sizes + 1e-14, **span),
                False,
            )
        except Chatters:
            short = {"max_step": problem.dt / 2000, "rtol": 1e3, "atol": 1e3}
            found, rough = solve_ivp(lambda t, x: rates(t, x, math.inf), method="RK23", **short, **span), True
        reached = found.y if found.success else np.full((states.size, points), np.nan)
        return reached.reshape(*states.shape, points)[:, :-1], rough

    def rollout(self, inputs):
        states = np.tile(np.array(self.problem.initial, float)[:, None], inputs.shape[1])
        for k in range(1, self.problem.steps + 1):
            reached = self.steps(states[:, : k + 1], inputs[:, : k + 1])[0][:, -1]
            states[:, k:] = reached
            if not np.isfinite(reached).all():
                break
        return states

    def at_samples(self, trace):
        for limit in self.problem.limits:
            values = trace.signal(limit.formula, "planned")[: 1 if limit.whole_plan else None]
            if values.min() < -ROUNDING:
                yield f"limit {limit.text}"
        for task in self.problem.tasks:
            if trace.signal(task.formula, "verdict")[0] != 1:
                yield f"{task.name} is not satisfied"
            if trace.signal(task.formula, "planned")[0] < task.margin - ROUNDING:
                yield f"{task.name} misses its margin"

    def between_samples(self, states, inputs):
        """Also whether the states are the plant's. `rho` and sums over the plan exist only at samples."""
        problem = self.problem
        reached, rough = self.steps(states, inputs, 1 if problem.integrator == "discrete" else POINTS)
        fine = np.concatenate([states[:, :-1, None], reached[..., :-1]], axis=2).reshape(len(states), -1)
        fine = np.hstack([fine, states[:, -1:]])
        share = ROUNDING if problem.integrator != "rk4" else 100 * ACCURACY if rough else ACCURACY
        allowed = share * np.ptp(fine, axis=1) + ROUNDING * (1 + abs(states).max(axis=1))
        errors = abs(reached[..., -1] - states[:, 1:]).sum(axis=1) + abs(states[:, 0] - problem.initial)
        if not (errors <= allowed).all() or (inputs[:, -1] != inputs[:, -2]).any():
            yield "the states are not the plant's"
        if problem.integrator == "discrete":
            return
        trace = self.trace(fine, inputs.repeat(POINTS, axis=1)[:, : fine.shape[1]], POINTS, kind=Instants)
        trace.slack = 1e-3 if rough else BETWEEN
        for limit in problem.limits:
            if not (limit.whole_plan or _is_sampled(limit.formula) or trace.holds(limit.formula).all()):
                yield f"limit {limit.text} between samples"
        for task in problem.tasks:
            if not (_is_sampled(task.formula) or trace.holds(task.formula)[0]):
                yield f"{task.name} fails between samples"

    def faults(self, states, inputs):
        with np.errstate(all="ignore"):
            return [*self.at_samples(self.trace(states, inputs)), *self.between_samples(states, inputs)]


def _is_sampled(formula):
    sides = [side for each in f.comparisons(formula) for side in (each.left, each.right)]
    return any(expr.op in ("rho", "integral", "final", "time_to") for expr in walk(sides))


def faults_of(solution, signals=lambda times: ()):
    return Rules(solution.problem, signals).faults(solution.states.T, solution.inputs.T)

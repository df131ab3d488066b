"""The slow, obvious semantics that the kernels are checked against. It shares no logic with them."""

import math

import numpy as np

from stlc.ir import formula as f
from stlc.ir.expr import TIME
from stlc.ir.operators import OPERATORS
from stlc.ir.words import WORDS

INF = math.inf


def least(values):
    return min((v for v in values if not math.isnan(v)), default=INF)


def greatest(values):
    return -least(-v for v in values)


class Trace:
    """`values` maps each variable to a number, or to an array with one entry a sample."""

    def __init__(self, times, values, stride=1, margin=0.0):
        self.times, self.values, self.stride, self.margin = np.asarray(times, float), values, stride, margin
        self.memo = {}

    def number(self, expr):
        """An expression at every sample."""
        if expr not in self.memo:
            with np.errstate(all="ignore"):
                self.memo[expr] = np.broadcast_to(self._number(expr), len(self.times)).astype(float)
        return self.memo[expr]

    def _number(self, expr):
        if expr.op in OPERATORS and OPERATORS[expr.op].lookup:  # tested by brute force in test_lookups.py
            return OPERATORS[expr.op].value(expr.args[0].data, *map(self.number, expr.args[1:]))
        args = [self.number(arg) for arg in expr.args]
        if expr in self.values:
            return self.values[expr]
        if expr is TIME:
            return self.times - self.times[0]
        match expr.kind or expr.op:
            case "const":
                return expr.data
            case "step":
                return self.times[self.stride] - self.times[0]
            case "first":
                return np.arange(len(self.times)) < self.stride
            case "prev":
                return [args[0][max(i - self.stride, 0)] for i in range(len(self.times))]
            case "integral":
                return args[0][:-1].sum()
            case "final":
                return args[0][-1]
            case "rho":
                return self.signal(expr.data)
            case "time_to":
                return self.times[np.argmax(np.minimum(self.signal(expr.data, "planned"), self.margin))]
            case op if op in WORDS:
                return [self._word(op, args[0], expr.data.width, i) for i in range(len(self.times))]
        return OPERATORS[expr.op].value(*args)

    def _word(self, op, values, width, i):
        t = self.times
        opens = max(t[i] - width, t[0])
        match op:
            case "rate":
                change = values[i] - values[max(i - 1, 0)]
                return change / (t[i] - t[i - 1]) if i and change else change
            case "initial":
                return values[0]
            case "delay":
                return values[max([0, *(j for j in range(i + 1) if t[j] <= t[i] - width + 1e-9)])]
            case "count":
                return sum(values[j] for j in range(i + 1) if t[j] >= opens - 1e-9)
        lengths = [(j, t[j + 1] - max(t[j], opens)) for j in range(i)]
        area = sum(values[j] * length for j, length in lengths if length > 1e-9)
        if op == "mean":
            return area / (t[i] - opens) if t[i] - opens > 1e-9 else values[i]
        return area

    def window(self, i, window):
        """The samples that it holds, and whether part of it is unknown."""
        delays = (self.times - self.times[i]) * (-1 if window.past else 1)
        inside = np.flatnonzero((delays >= window.start - 1e-9) & (delays <= window.end + 1e-9))
        if window.past:
            return inside, len(inside) == 0 and delays[0] >= window.start - 1e-9
        bound = window.end if window.end < INF else window.start
        return inside, len(inside) == 0 or bound > delays[-1] + 1e-9

    def signal(self, formula, mode="robustness", sign=1):
        """At every sample: `robustness`, `planned` robustness, or a `verdict` of -1, 0 or 1."""
        key = formula, mode, sign
        if key not in self.memo:
            self.memo[key] = np.array(
                [self._at(formula, i, mode, sign) for i in range(len(self.times))], float
            )
        return self.memo[key]

    def _at(self, formula, i, mode, sign):
        top = 1 if mode == "verdict" else INF
        unknown = {"robustness": math.nan, "verdict": 0, "planned": -sign * INF}[mode]

        def sub(part, flip=1):
            return flip * self.signal(part, mode, sign * flip)

        def pick(choose, values):
            return math.nan if values and np.isnan(values).all() else np.clip(choose(values), -top, top)

        match formula:
            case f.Compare(left, relation, right):
                a, b = self.number(left)[i], self.number(right)[i]
                if math.isnan(a) or math.isnan(b):
                    return unknown
                if mode == "verdict":
                    truths = {">=": a >= b, ">": a > b, "<=": a <= b, "<": a < b, "==": a == b, "!=": a != b}
                    return 1 if truths[relation] else -1
                return {">": a - b, "<": b - a, "=": -abs(a - b), "!": abs(a - b)}[relation[0]]
            case f.Not(body):
                return sub(body, -1)[i]
            case f.Named(_, body):
                return sub(body)[i]
            case f.And(parts):
                return pick(least, [sub(part)[i] for part in parts])
            case f.Or(parts):
                return pick(greatest, [sub(part)[i] for part in parts])
            case f.Implies(left, right):
                return pick(greatest, [sub(left, -1)[i], sub(right)[i]])
            case f.Exact(body):
                return {1: top, -1: -top, 0: unknown}[self.signal(body, "verdict")[i]]
            case f.Previous(body, initially):
                return sub(body)[i - self.stride] if i >= self.stride else top if initially else -top
        inside, open_ended = self.window(i, formula.window)
        extra = [unknown] if open_ended else []
        match formula:
            case f.Always(_, body):
                return min(top, least([*sub(body)[inside], *extra]))
            case f.Eventually(_, body):
                return max(-top, greatest([*sub(body)[inside], *extra]))
        keep, goal = sub(formula.left), sub(formula.right)
        options = [
            min(goal[s], least(keep[s + 1 : i + 1] if formula.window.past else keep[i:s]))
            for s in inside
            if not math.isnan(goal[s])
        ]
        if open_ended and mode != "robustness":
            so_far, _ = self.window(i, f.Window(0, formula.window.end, formula.window.past))
            options.append(min(unknown, least(keep[so_far])))
        return max(-top, greatest(options))


class Log(Trace):
    """The robustness that `check` gives where there are gaps."""

    def robustness(self, formula):
        """A sample at which a subformula is unknown takes no part. The future past the end is left out."""
        return [self._outer(formula, i) for i in range(len(self.times))]

    def _outer(self, formula, i):
        """The outermost windows give the robustness of what is known, even if they are not."""
        if not f.is_temporal(formula) or isinstance(formula, f.Exact | f.Previous):
            return self.known(formula)[i]
        if isinstance(formula, f.Temporal):
            return self._over_window(formula, i, self.known)
        return self._joined(formula, [self._outer(part, i) for part in f.children(formula)])

    def known(self, formula):
        """Robustness, and NaN where the truth hangs on a gap."""
        if (formula, "known") not in self.memo:
            values = [self._known_at(formula, i) for i in range(len(self.times))]
            self.memo[formula, "known"] = np.where(self.truth(formula) == 0, math.nan, values)
        return self.memo[formula, "known"]

    def truth(self, formula):
        """As a verdict, but a window ends with the trace."""
        if (formula, "truth") not in self.memo:
            self.memo[formula, "truth"] = np.array(
                [self._truth_at(formula, i) for i in range(len(self.times))]
            )
        return self.memo[formula, "truth"]

    def _known_at(self, formula, i):
        if isinstance(formula, f.Compare | f.Exact):
            return self.signal(formula)[i]
        if isinstance(formula, f.Previous):
            return self.known(formula.body)[i - 1] if i else -INF
        if isinstance(formula, f.Until):  # a way to the goal is an `and`, and takes no part if it is unknown
            keep, goal = self.known(formula.left), self.known(formula.right)
            if self._is_empty(formula.window, i):
                return least(keep[self.window(i, formula.window.from_now)[0]])
            may_keep, may_reach = self.truth(formula.left), self.truth(formula.right)
            return greatest(
                least([*keep[way], goal[s]])
                for s, way in self._ways(formula, i).items()
                if min([*may_keep[way], may_reach[s]]) != 0
            )
        if isinstance(formula, f.Temporal):
            return self._over_window(formula, i, self.known)
        return self._joined(formula, [self.known(part)[i] for part in f.children(formula)])

    def _truth_at(self, formula, i):
        if isinstance(formula, f.Compare | f.Exact):
            return self.signal(formula, "verdict")[i]
        if isinstance(formula, f.Previous):
            return self.truth(formula.body)[i - 1] if i else -1
        if not isinstance(formula, f.Temporal):
            return self._joined(formula, [self.truth(part)[i] for part in f.children(formula)])
        window = formula.window
        if not self._is_empty(window, i):
            return np.clip(self._over_window(formula, i, self.truth), -1, 1)
        if not isinstance(formula, f.Until):
            return 0
        so_far, _ = self.window(i, window.from_now)
        return min(0, least(self.truth(formula.left)[so_far]))

    def _is_empty(self, window, i):
        """Whether it starts inside the trace and holds no sample."""
        room = self.times[i] - self.times[0] if window.past else self.times[-1] - self.times[i]
        return len(self.window(i, window)[0]) == 0 and room >= window.start - 1e-9

    def _joined(self, formula, parts):
        if np.isnan(parts).all():
            return math.nan
        match formula:
            case f.Not():
                return -parts[0]
            case f.And():
                return least(parts)
            case f.Implies():
                return greatest([-parts[0], parts[1]])
        return greatest(parts)

    def _over_window(self, formula, i, values):
        inside, _ = self.window(i, formula.window)
        if not isinstance(formula, f.Until):
            return (least if isinstance(formula, f.Always) else greatest)(values(formula.body)[inside])
        keep, goal = values(formula.left), values(formula.right)
        ways = self._ways(formula, i).items()
        return greatest(min(goal[s], least(keep[way])) for s, way in ways if not math.isnan(goal[s]))

    def _ways(self, until, i):
        """For each sample that it may reach, those at which its left side must hold."""
        inside, _ = self.window(i, until.window)
        return {s: slice(s + 1, i + 1) if until.window.past else slice(i, s) for s in inside}


def random_formula(rng, leaves, depth, step):
    """A seeded random formula over some variables, with every operator."""

    def window():
        start = step * rng.choice([0, 0, 1, 3])
        return f.Window(start, start + step * rng.choice([0, 2, 5, 40, INF]), past=rng.random() < 0.3)

    def part():
        return random_formula(rng, leaves, depth - 1, step)

    if depth == 0:
        left, right = (leaves[i] for i in rng.integers(len(leaves), size=2))
        relation = rng.choice([">=", ">", "<=", "<", "==", "!="], p=[0.25, 0.2, 0.25, 0.2, 0.05, 0.05])
        return f.Compare(left, str(relation), right * 0.5 + float(rng.integers(-1, 2)))
    makers = [
        lambda: f.Not(part()),
        lambda: f.And((part(), part())),
        lambda: f.Or((part(), part())),
        lambda: f.Implies(part(), part()),
        lambda: f.Exact(part()),
        lambda: f.Previous(part()),
        lambda: f.Always(window(), part()),
        lambda: f.Eventually(window(), part()),
        lambda: f.Until(window(), part(), part()),
    ]
    return makers[rng.choice(9, p=np.array([3, 2, 2, 1, 1, 1, 4, 4, 4]) / 22)]()

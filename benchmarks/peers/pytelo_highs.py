"""PyTeLo: its `stl2milp` writing into a HiGHS model, with the tightest big-M and no objective."""

import math
import sys
import time
from types import SimpleNamespace

import highspy
import numpy as np

from peers import TIME_LIMIT, Unsupported, affine, limit_parts, samples, step_matrices
from stlc.ir.formula import Always, And, Compare, Eventually, Or, Until, normal_form

# PyTeLo's parser cannot load beside RTAMT's version of ANTLR. Formulas are built here without it.
for part in ("stlLexer", "stlParser", "stlVisitor"):
    sys.modules[f"pytelo._internal.{part}"] = SimpleNamespace(**{part: object})
sys.modules["antlr4"] = SimpleNamespace(InputStream=object, CommonTokenStream=object, TerminalNode=object)

from pytelo.stl import Operation, RelOperation, STLFormula, stl2milp  # noqa: E402

SPARE = 1e-4  # beyond the margin, for the solver's tolerances


class Model(highspy.Highs):
    """HiGHS, with the few Gurobi methods that PyTeLo calls."""

    def addVar(self, vtype="C", lb=0.0, ub=1.0, name=None):
        return self.addBinary() if vtype == "B" else self.addVariable(lb, ub)

    def addConstr(self, constraint, name=None):
        return super().addConstr(constraint)

    def update(self):
        pass


class Encoder(stl2milp):
    def predicate(self, formula, z, t):
        self.M = max(abs(end - formula.threshold) for end in self.ranges[formula.variable])
        super().predicate(formula, z, t)


def bound(problem, comparison, margin):
    """A comparison as a bound on one state or input: which one, whether from below, and the value."""
    (slopes,), (offset,) = affine(problem, [comparison.value])
    if np.count_nonzero(slopes) != 1:
        raise Unsupported("not run")
    place = np.flatnonzero(slopes)[0]
    return place, slopes[place] > 0, float((margin - offset) / slopes[place])


def translate(problem, formula, margin):
    def inner(part):
        return translate(problem, part, margin)

    match formula:
        case Compare():
            place, lower, value = bound(problem, formula, margin + SPARE)
            relation = RelOperation.GE if lower else RelOperation.LE
            return STLFormula(Operation.PRED, relation=relation, variable=f"v{place}", threshold=value)
        case And(parts) | Or(parts):
            kind = Operation.AND if isinstance(formula, And) else Operation.OR
            return STLFormula(kind, children=[inner(part) for part in parts])
    low, high = samples(problem, formula.window)
    window = {"low": low, "high": min(high, problem.steps)}
    match formula:
        case Always(_, body) | Eventually(_, body):
            kind = Operation.ALWAYS if isinstance(formula, Always) else Operation.EVENT
            return STLFormula(kind, child=inner(body), **window)
        case Until(_, left, right):
            return STLFormula(Operation.UNTIL, left=inner(left), right=inner(right), **window)
    raise Unsupported("not run")


def planner(problem):
    tasks = [translate(problem, normal_form(task.formula), task.margin) for task in problem.tasks]
    formula = STLFormula(Operation.AND, children=tasks)
    if formula.bound() > problem.steps:
        raise Unsupported("not run")
    ranges = {f"v{place}": [-math.inf, math.inf] for place in range(len(problem.x) + len(problem.u))}
    for part in limit_parts(problem):
        place, lower, value = bound(problem, part, SPARE)
        ranges[f"v{place}"][0 if lower else 1] = value

    model = Model()
    model.silent()
    encoder = Encoder(formula, ranges, model=model)
    encoder.translate()
    rows = [[encoder.add_state(name, k) for name in ranges] for k in range(problem.steps + 1)]
    a, b, c = step_matrices(problem)
    for state, value in zip(rows[0], problem.initial):
        model.addConstr(state == value)
    for now, then in zip(rows, rows[1:]):
        for state, slopes, offset in zip(then, np.hstack([a, b]).tolist(), c.tolist()):
            model.addConstr(state == sum(slope * leaf for slope, leaf in zip(slopes, now) if slope) + offset)
    inputs = [[leaf.index for leaf in row[len(problem.x) :]] for row in rows]

    def first_plan(seed, accepts):
        """Building the model counts as compilation: only the solver's run is timed."""
        solver = highspy.Highs()
        solver.silent()
        for option, value in {"threads": 1, "random_seed": seed, "time_limit": TIME_LIMIT}.items():
            solver.setOptionValue(option, value)
        solver.passModel(model.getModel())
        began = time.perf_counter()
        solver.run()
        seconds, solution = time.perf_counter() - began, solver.getSolution()
        return seconds if solution.value_valid and accepts(np.array(solution.col_value)[inputs]) else math.inf

    return first_plan

"""An input is held until the next sample, so it must keep its limits as time and the signals move on.

Each term that reads only those is replaced by its least or greatest value over the step, whichever is worse.
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from stlc.control.limiter.groups import largest_without, truth
from stlc.ir.calculus import derivatives
from stlc.ir.expr import TIME, ZERO, Expr, evaluate, kinds, substitute, var, walk
from stlc.ir.formula import And, Compare, Formula, transform
from stlc.ir.system import constants
from stlc.planning.instance import Instance

CHANGING = {"time", "signal"}
KNOWN = {*CHANGING, "param", "step"}
MOST_TERMS = 3  # of one comparison whose worse end is not known; each doubles the comparison
INSTANTS = 8  # within a step at which a term is evaluated, besides wherever a signal changes
BEFORE_END = 1e-9  # of a step: the last of them


@dataclass
class Holding:
    """Rewrites conditions, and collects the terms whose extremes a policy's table must have."""

    states: set[Expr]  # where they move too, a comparison is left as it is
    terms: dict[Expr, int] = field(default_factory=dict)

    def throughout(self, condition: Formula) -> Formula:
        """A condition that holds at a sample only if this one holds for all of the step."""
        return transform(condition, lambda part: self._held(part) if isinstance(part, Compare) else part)

    def _held(self, part: Compare) -> Formula:
        sides = [part.left, part.right]
        if kinds(*sides).isdisjoint(CHANGING) or not self.states.isdisjoint(walk(sides)):
            return part
        if kinds(*sides) <= KNOWN:
            return Compare(self._extremes(truth(part))[0], ">", ZERO)

        known = largest_without(sides, lambda expr: expr.op == "var" and expr.kind not in KNOWN)
        terms = [term for term in known if not kinds(term).isdisjoint(CHANGING)]
        slots = {term: var("term", place) for place, term in enumerate(terms)}
        rates = derivatives(substitute([part.value], slots)[0])
        ends = [self._worse_ends(term, rates.get(slots[term], ZERO)) for term in terms]
        if sum(len(each) > 1 for each in ends) > MOST_TERMS:
            return part
        corners = (substitute(sides, dict(zip(terms, corner))) for corner in product(*ends))
        return And(tuple(Compare(left, part.relation, right) for left, right in corners))

    def _worse_ends(self, term: Expr, rate: Expr) -> tuple[Expr, ...]:
        least, most = self._extremes(term)
        if rate.op != "const" or rate is ZERO:
            return least, most
        return (least,) if rate.data > 0 else (most,)

    def _extremes(self, term: Expr) -> tuple[Expr, Expr]:
        number = self.terms.setdefault(term, len(self.terms))
        return var("least", number), var("most", number)


def extremes(instance: Instance, terms: list[Expr]) -> dict[Expr, np.ndarray]:
    """The table's row for each leaf that `Holding` made. The last sample's step is that sample alone."""
    problem, forecast = instance.problem, instance.forecast
    shares = np.append(np.arange(INSTANTS) / INSTANTS, 1 - BEFORE_END)
    within = (problem.times[:-1, None] + shares * problem.dt).ravel()
    times = np.sort(np.concatenate([within, problem.times[-1:], forecast.times if forecast else []]))
    values: dict = {**constants(problem), TIME: times}
    if forecast:
        values |= zip(problem.w, forecast.at(times))
    starts = np.searchsorted(times, problem.times)
    rows = {}
    for number, row in enumerate(evaluate(terms, values)):
        rows[var("least", number)] = np.minimum.reduceat(row, starts)
        rows[var("most", number)] = np.maximum.reduceat(row, starts)
    return rows

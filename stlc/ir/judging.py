"""How a plan, or a simulated run, is judged at its samples."""

from dataclasses import dataclass

from stlc.ir.corners import split_side
from stlc.ir.expr import ONE, ZERO, Expr, kinds, total
from stlc.ir.formula import Compare, Formula, Window, comparisons
from stlc.ir.limits import slack, tolerant
from stlc.ir.problem import Problem
from stlc.ir.semantics import INF, MANY, MARGIN, Planned, expand, scan, worst_if_nan
from stlc.ir.system import POINTWISE, formulas_in

JUST_UNDER = 1e-300
KNOWN = POINTWISE - {"state", "input"}  # what no plan can change


class Judged(Planned):
    """A plan's robustness, which is at least zero exactly where the formula counts as true.

    A comparison of time, signals and params alone is plainly true or false, so a margin does not widen it.
    An equality holds to its slack, and a tie in a strict comparison falls just short.
    """

    def __init__(self) -> None:
        super().__init__(rolled=True)

    def compare(self, formula: Compare) -> Expr:
        arms = split_side(formula)
        if arms and len(arms.parts) > MANY:  # so that `min` over many obstacles becomes a loop
            return self.value(arms)
        value = worst_if_nan(expand([formula.value], self)[0]) - JUST_UNDER * formula.strict
        if kinds(formula.value) <= KNOWN:
            return value.below(0, -INF, INF)
        if formula.relation == "==":
            return (value + expand([slack(formula)], self)[0]).below(0, value, 0)
        return value

    def can_roll(self, formula: Formula) -> bool:
        """An equality's slack is a scan, which no loop can hold."""
        return all(part.relation != "==" for part in comparisons(formula))


@dataclass(frozen=True)
class Verdicts:
    """Expressions whose first samples judge a plan. A limit or an arrival holds at zero or more."""

    tasks: list[Expr]
    limits: list[Expr]
    arrivals: list[Expr]
    cost: Expr


def verdicts(problem: Problem) -> Verdicts:
    judged = Judged()
    goals = formulas_in(problem, "time_to")
    # A window would leave a NaN out of a `rho`, so the cost takes it on, and is then not finite.
    inside = [part.value.apply("abs") for part in comparisons(*formulas_in(problem, "rho"))]
    missing = total(scan("total", Window(), (-ONE).below(size, 0, float("nan"))) for size in inside)
    return Verdicts(
        tasks=[judged.lower(task.formula) for task in problem.tasks],
        limits=[judged.lower(tolerant(limit.as_task())) for limit in problem.limits],
        arrivals=[scan("highest", Window(), judged.lower(goal)) - MARGIN for goal in goals],
        cost=expand([(problem.cost or ZERO) + missing], judged)[0],
    )

"""What formulas mean on a log with gaps. A sample at which a formula is unknown takes no part in robustness.

Whether a subformula is unknown needs no second pass. In `Ordered` an unknown is zero, between the
false values and the true ones, so that `min` and `max` are Kleene's `and` and `or` as well.
"""

import math
import sys
from functools import reduce

from stlc.ir import semantics
from stlc.ir.expr import ONE, TIME, ZERO, Expr, Operand, kinds, node, operands, rewrite, substitute, walk
from stlc.ir.formula import And, Compare, Formula, Or, Temporal, Window, comparisons, is_temporal
from stlc.ir.operators import OPERATORS
from stlc.ir.shapes import ACCUMULATED, VARYING, families, fold
from stlc.ir.words import word
from stlc.monitor.rewriting import given, hole_of

LONG_CHAIN = 64  # terms
TIE = sys.float_info.min  # stands for a robustness of zero, with the sign of its truth


def empty(window: Window) -> Expr:
    """A variable that is 1 where a window lies inside the log and holds no sample."""
    return node("var", data=("empty", window))


def carried(formula: Temporal, side: int, meaning: str) -> Expr:
    """What an operand came to over the rows that a live stream has dropped."""
    return given(hole_of(formula), type(formula).__name__, side, meaning)


def in_hole(hole: int, inside: Operand, outside: Operand) -> Expr:
    return TIME.below(given(hole, "start"), outside, TIME.below(given(hole, "end"), inside, outside))


def can_roll(template: Formula) -> bool:
    """Whether a family reads only its own sample's rows and params, and has no loop of its own."""
    values = [part.value for part in comparisons(template)]
    corners = sum(expr.op in ("min", "max") for expr in walk(values))
    return kinds(*values) <= {*VARYING, "param"} and corners < LONG_CHAIN


class _OnLogs(semantics.Robustness):
    def __init__(self) -> None:
        super().__init__(rolled=True)

    def can_roll(self, formula: Formula) -> bool:
        return can_roll(formula)

    def operands(self, formula: Temporal) -> list[Expr]:
        values = super().operands(formula)
        if (hole := hole_of(formula)) is None:
            return values
        return [in_hole(hole, carried(formula, side, self.meaning), each) for side, each in enumerate(values)]


class Verdict(_OnLogs, semantics.Verdict):
    """Kleene's logic, in which `rho` of a formula that hangs on a gap is unknown too."""

    meaning = "verdict"

    def compare(self, formula: Compare) -> Expr:
        return super().compare(_without_formulas(formula))


class Ordered(_OnLogs, semantics.Verdict):
    """Robustness whose sign is the truth: zero is unknown. The future past the log is left out."""

    meaning = "ordered"
    true = semantics.INF
    false = -semantics.INF

    def compare(self, formula: Compare) -> Expr:
        value = _difference(formula) + (-TIE if formula.strict else TIE)
        return (-ONE).below(value.apply("abs"), value, 0)

    def exact(self, body: Formula) -> Expr:
        truth = Verdict().value(body)
        return ZERO.below(truth, self.true, truth.below(0, self.false, 0))

    def unseen(self, window: Window) -> Expr | None:
        return empty(window) if window.start > 0 else None


class Robustness(_OnLogs):
    """As `check` reports it. A task's outermost windows give the robustness of the samples that are known."""

    meaning = "robustness"

    def __init__(self) -> None:
        super().__init__()
        self.ordered = Ordered()

    def operand(self, formula: Formula) -> Expr:
        """NaN where the formula is unknown."""
        if isinstance(formula, Compare):
            return _difference(formula)
        return _as_number(self.ordered.value(formula))

    def _lower(self, formula: Formula) -> Expr:
        if isinstance(formula, Temporal) or (isinstance(formula, And | Or) and is_temporal(formula)):
            return super()._lower(formula)
        return self.operand(formula)


def _as_number(ordered: Expr) -> Expr:
    size = ordered.apply("abs")
    return size.below(TIE, math.nan, size.below(2 * TIE, 0, ordered))


def _difference(formula: Compare) -> Expr:
    return semantics.expand([_without_formulas(formula).value])[0]


def lowered(value: Expr) -> Expr:
    """With `rho` and `time_to` as scans."""
    return rewrite([value], _lower_formula)[0]


def _without_formulas(formula: Compare) -> Compare:
    left, right = rewrite(_rolled([formula.left, formula.right]), _lower_formula)
    return Compare(left, formula.relation, right)


def _rolled(sides: list[Expr]) -> list[Expr]:
    """A `min` or `max` of very many terms of one shape, such as distances to obstacles, as a loop."""
    loops = {}
    for chain in walk(sides, lambda expr: expr.op in ("min", "max") or expr.op not in OPERATORS):
        if chain.op in ("min", "max") and len(terms := operands(chain.op, chain)) > LONG_CHAIN:
            result = terms[0]
            for family in families(Compare(term, ">=", ZERO) for term in terms[1:]):
                if len(family.members) >= semantics.MANY and can_roll(family.template):
                    body = ACCUMULATED.apply(chain.op, _left(family.template))
                    result = fold(body, result, family.slots, family.leaves)
                else:
                    result = reduce(
                        lambda so_far, each: so_far.apply(chain.op, _left(each)), family.members, result
                    )
            loops[chain] = result
    return substitute(sides, loops) if loops else sides


def _left(term: Formula) -> Expr:
    assert isinstance(term, Compare)
    return term.left


def _lower_formula(expr: Expr) -> Expr | None:
    if expr.op == "time_to":
        return _time_to(expr.data)
    return _as_number(Ordered().lower(expr.data)) if expr.op == "rho" else None


def _time_to(goal: Formula) -> Expr:
    """Infinite if it is never reached, and NaN if it may have been reached sooner than the log shows."""
    truth = Verdict().lower(goal)
    reached = Ordered().lower(goal).below(semantics.MARGIN, math.inf, TIME)
    surely, perhaps = (
        word("initial", semantics.scan("lowest", Window(), times))
        for times in (ZERO.below(truth, reached, math.inf), ZERO.below(truth.apply("abs"), math.inf, TIME))
    )
    return perhaps.below(surely, math.nan, surely)

"""What an expression or a formula depends on, found once for each node and without recursion."""

from collections.abc import Iterable, Sequence
from enum import Flag, auto

from stlc.ir.expr import Expr
from stlc.ir.formula import Compare, Formula, Named, Previous, Temporal, children
from stlc.ir.words import WORDS

Term = Expr | Formula


class Trait(Flag):
    NONE = 0
    TIME = auto()  # reads `t` at the current sample
    SAMPLE = auto()  # reads a state, an input or a signal there
    AT_START = auto()  # `initial`, or a `rho` kept whole, which a cost reads at time 0
    TEMPORAL = auto()
    WHOLE_PLAN = auto()  # `integral`, `final` or `time_to`
    VARYING = TIME | SAMPLE


# Inside this module traits are plain integers, which combine many times faster than flags do.
_TIME, _SAMPLE = Trait.TIME.value, Trait.SAMPLE.value
_AT_START, _TEMPORAL, _WHOLE_PLAN = Trait.AT_START.value, Trait.TEMPORAL.value, Trait.WHOLE_PLAN.value
_OF_VARIABLE = {"param": 0, "step": 0, "time": _TIME}
_LOOKING_BACK = {"prev", "first", *WORDS}
_RHO_DEPTH = 3  # lowering a formula inside a number takes as much stack as this many operators


class Traits:
    def __init__(self) -> None:
        self._found: dict[Term, tuple[int, int]] = {}

    def of(self, terms: Iterable[Term]) -> Trait:
        found = 0
        for term in terms:
            found |= self._find(term)[0]
        return Trait(found)

    def depth(self, term: Term) -> int:
        """How many operators on formulas lie inside each other."""
        return self._find(term)[1]

    def _find(self, root: Term) -> tuple[int, int]:
        found = self._found
        stack = [] if root in found else [root]
        while stack:
            term, waiting = stack[-1], len(stack)
            traits = depth = 0
            for part in _parts(term):
                if known := found.get(part):
                    traits |= known[0]
                    depth = known[1] if known[1] > depth else depth
                else:
                    stack.append(part)
            if len(stack) == waiting:
                found[stack.pop()] = _own(term, traits, depth)
        return found[root]


def _parts(term: Term) -> Sequence[Term]:
    if isinstance(term, Expr):
        return [term.data] if term.op in ("rho", "time_to") else term.args
    return (term.left, term.right) if isinstance(term, Compare) else children(term)


def _own(term: Term, traits: int, depth: int) -> tuple[int, int]:
    if isinstance(term, Expr):
        match term.op:
            case "var":
                return _OF_VARIABLE.get(term.data[0], _SAMPLE), 0
            case "integral" | "final" | "time_to":
                return _WHOLE_PLAN, depth
            case "rho":
                return traits & ~(_TIME | _SAMPLE) | _AT_START, depth + _RHO_DEPTH
            case "initial":
                return traits & ~(_TIME | _SAMPLE) | _AT_START, depth
            case op if op in _LOOKING_BACK:
                return traits | _SAMPLE, depth
        return traits, depth
    if isinstance(term, (Compare, Named)):
        return traits, depth
    if isinstance(term, Temporal):
        return traits | _TEMPORAL | _SAMPLE, depth + 1
    if isinstance(term, Previous) and not traits & _WHOLE_PLAN:
        traits |= _SAMPLE  # even of a constant, the first sample differs
    return traits, depth + 1

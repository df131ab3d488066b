"""What an expression or a formula depends on, found once for each node and without recursion."""

from collections.abc import Iterable, Sequence
from enum import Flag, auto

from stlc.ir.expr import Expr
from stlc.ir.formula import Compare, Formula, Named, Previous, Temporal, children

Term = Expr | Formula


class Trait(Flag):
    NONE = 0
    TIME = auto()  # reads `t` at the current sample
    SAMPLE = auto()  # reads a state, an input or a signal there
    AT_START = auto()  # a `rho` kept whole, which a cost reads at time 0
    TEMPORAL = auto()
    WHOLE_PLAN = auto()  # `integral`, `final` or `time_to`
    VARYING = TIME | SAMPLE


_OF_VARIABLE = {"param": Trait.NONE, "step": Trait.NONE, "time": Trait.TIME}
_RHO_DEPTH = 3  # lowering a formula inside a number takes as much stack as this many operators


class Traits:
    def __init__(self) -> None:
        self._found: dict[Term, tuple[Trait, int]] = {}

    def of(self, terms: Iterable[Term]) -> Trait:
        found = Trait.NONE
        for term in terms:
            found |= self._find(term)[0]
        return found

    def depth(self, term: Term) -> int:
        """How many operators on formulas lie inside each other."""
        return self._find(term)[1]

    def _find(self, root: Term) -> tuple[Trait, int]:
        stack = [root]
        while stack:
            term = stack.pop()
            if term in self._found:
                continue
            parts = _parts(term)
            if missing := [part for part in parts if part not in self._found]:
                stack += [term, *missing]
                continue
            traits, depth = Trait.NONE, 0
            for part_traits, part_depth in {self._found[part] for part in parts}:
                traits, depth = traits | part_traits, max(depth, part_depth)
            self._found[term] = _own(term, traits, depth)
        return self._found[root]


def _parts(term: Term) -> Sequence[Term]:
    if isinstance(term, Expr):
        return [term.data] if term.op in ("rho", "time_to") else term.args
    return (term.left, term.right) if isinstance(term, Compare) else children(term)


def _own(term: Term, traits: Trait, depth: int) -> tuple[Trait, int]:
    if isinstance(term, Temporal):
        return traits | Trait.TEMPORAL | Trait.SAMPLE, depth + 1
    if isinstance(term, Previous) and Trait.WHOLE_PLAN not in traits:
        traits |= Trait.SAMPLE  # even of a constant, the first sample differs
    if not isinstance(term, Expr):
        return traits, depth + (not isinstance(term, Compare | Named))
    match term.op:
        case "var":
            return _OF_VARIABLE.get(term.data[0], Trait.SAMPLE), 0
        case "integral" | "final" | "time_to":
            return Trait.WHOLE_PLAN, depth
        case "rho":
            return traits & ~Trait.VARYING | Trait.AT_START, depth + _RHO_DEPTH
        case "prev" | "first":
            return traits | Trait.SAMPLE, depth
    return traits, depth

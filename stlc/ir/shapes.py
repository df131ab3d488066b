"""Formulas of one shape, such as one for each obstacle, as a template and a table of leaves.

The front end writes every loop out. Rolling them up again finds repetition however it was spelled,
and lets all later stages work once for each shape.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from stlc.ir.expr import Expr, apply, node, var, walk
from stlc.ir.formula import And, Compare, Exact, Formula, Or, children
from stlc.ir.operators import OPERATORS

# A list of instructions. Each is an operator and the places of its operands, or the kind of a leaf.
Shape = tuple[tuple[Any, ...], ...]
VARYING = ("state", "input", "signal", "time")
OPAQUE = "opaque"  # the kind of a leaf that reads other samples, such as `prev(x)`
ACCUMULATED = var("accumulated")


@dataclass(frozen=True, eq=False)
class Family:
    """Member i is the template with each of `slots` replaced by the same place of `leaves[i]`."""

    template: Formula
    slots: tuple[Expr, ...]  # a slot has the kind of its leaves; a constant's is "param"
    members: tuple[Formula, ...]
    leaves: tuple[tuple[Expr, ...], ...]


def is_propositional(formula: Formula) -> bool:
    """Whether a formula in normal form speaks of one sample alone."""
    if isinstance(formula, Compare):
        return True
    return isinstance(formula, And | Or | Exact) and all(map(is_propositional, children(formula)))


def families(formulas: Iterable[Formula]) -> list[Family]:
    """Group propositional formulas by shape."""
    groups: dict[Shape, dict[Formula, tuple[Expr, ...]]] = {}
    for formula in formulas:
        shape, leaves = abstract(formula)
        groups.setdefault(shape, {})[formula] = leaves
    return [_family(shape, members) for shape, members in groups.items()]


def _family(shape: Shape, members: dict[Formula, tuple[Expr, ...]]) -> Family:
    """A constant that all members share stays in the template, where it can be simplified."""
    kinds = [instruction[0] for instruction in shape if len(instruction) == 1]
    slots: dict[tuple[Expr, ...], Expr] = {}  # by their column of leaves
    fillers = []
    for kind, column in zip(kinds, zip(*members.values())):
        if column[0].op in ("const", "data") and len(set(column)) == 1:
            fillers.append(column[0])
        else:
            fillers.append(slots.setdefault(column, var(kind, len(slots))))
    leaves = tuple(zip(*slots)) or ((),) * len(members)
    return Family(_instantiate(shape, fillers), tuple(slots.values()), tuple(members), leaves)


_ABSTRACTED: WeakKeyDictionary[Formula, tuple[Shape, tuple[Expr, ...]]] = WeakKeyDictionary()


def abstract(formula: Formula) -> tuple[Shape, tuple[Expr, ...]]:
    """A propositional formula's shape, and its leaves in order."""
    if formula not in _ABSTRACTED:
        reader = _Reader()
        reader.formula(formula)
        _ABSTRACTED[formula] = tuple(reader.instructions), tuple(reader.leaves)
    return _ABSTRACTED[formula]


class _Reader:
    def __init__(self) -> None:
        self.instructions: list[tuple[Any, ...]] = []
        self.leaves: list[Expr] = []
        self._places: dict[Any, int] = {}

    def formula(self, formula: Formula) -> int:
        if formula not in self._places:
            if isinstance(formula, Compare):
                operands = [formula.relation, self._expression(formula.left), self._expression(formula.right)]
            else:
                operands = [len(children(formula)), *map(self.formula, children(formula))]
            self._places[formula] = self._add(type(formula), *operands)
        return self._places[formula]

    def _expression(self, root: Expr) -> int:
        places = self._places
        if root.op in OPERATORS:
            for expr in walk([root], lambda e: e in places or e.op not in OPERATORS):
                if expr.op in OPERATORS and expr not in places:
                    places[expr] = self._add(expr.op, *map(self._operand, expr.args))
        return self._operand(root)

    def _operand(self, expr: Expr) -> int:
        """Each use of a constant is a leaf of its own, since two may be equal only by chance."""
        if expr in self._places:
            return self._places[expr]
        self.leaves.append(expr)
        if expr.op == "const":
            return self._add("param")
        if expr.op == "data":  # members that read different data have different shapes
            self._places[expr] = self._add(expr)
        else:
            self._places[expr] = self._add(expr.kind or OPAQUE)
        return self._places[expr]

    def _add(self, *instruction: Any) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1


def _instantiate(shape: Shape, leaves: Sequence[Expr]) -> Formula:
    values: list[Any] = []
    pending = iter(leaves)
    for head, *operands in shape:
        if not operands:
            values.append(next(pending))
        elif head is Compare:
            relation, left, right = operands
            values.append(Compare(values[left], relation, values[right]))
        elif head is Exact:
            values.append(Exact(values[operands[1]]))
        elif head in (And, Or):
            values.append(head(tuple(values[place] for place in operands[1:])))
        else:
            values.append(apply(head, *(values[place] for place in operands)))
    return values[-1]


@dataclass(frozen=True)
class Fold:
    """A loop over members: `body` gives the next value of `ACCUMULATED` from one member's slots."""

    body: Expr
    row_slots: tuple[Expr, ...]
    rows: tuple[tuple[int, ...], ...]  # by member: which argument of the node fills each row slot
    scalar_slots: tuple[Expr, ...]
    scalars: tuple[tuple[Expr, ...], ...]  # by member: the constant or scalar variable in each


def fold(body: Expr, initial: Expr, slots: Sequence[Expr], leaves: Sequence[Sequence[Expr]]) -> Expr:
    """A node that runs `body` once for each row of `leaves`. Its first argument is `initial`."""
    by_row = [j for j, slot in enumerate(slots) if slot.kind in (*VARYING, OPAQUE)]
    by_scalar = [j for j in range(len(slots)) if j not in by_row]
    places: dict[Expr, int] = {}
    rows = tuple(tuple(places.setdefault(member[j], len(places) + 1) for j in by_row) for member in leaves)
    scalars = tuple(tuple(member[j] for j in by_scalar) for member in leaves)
    loop = Fold(body, tuple(slots[j] for j in by_row), rows, tuple(slots[j] for j in by_scalar), scalars)
    return node("fold", (initial, *places), loop)

"""Many obstacles of one shape, which guidance sees as the nearest few.

A law with a term for each obstacle would grow with the scene. So it has a few stand-ins, whose numbers are
rows of the policy's table. At each sample those rows hold the obstacles that are nearest to the mean rollout.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.ir.corners import split_side
from stlc.ir.expr import Expr, evaluate, substitute, var
from stlc.ir.formula import Always, And, Compare, Formula, Or, children, transform, with_children
from stlc.ir.semantics import MANY
from stlc.ir.shapes import OPAQUE, Family, families, is_propositional
from stlc.ir.windows import Period, operands

NEAREST = 4  # stand-ins for one crowd
MOST_COMPARED = 50_000  # obstacles times samples. Past this, neighbouring samples share their nearest.


@dataclass(frozen=True, eq=False)
class Crowd:
    """Comparisons that must hold over the same period, and differ only in their numbers."""

    numbers: tuple[tuple[Expr, ...], ...]  # by member: its constants and params
    rows: tuple[tuple[Expr, ...], ...]  # by stand-in: the variables that take the place of those
    stand_ins: tuple[Formula, ...]

    def values(self, bindings: Mapping[Expr, float]) -> np.ndarray:
        """`numbers`, with a row for each member."""
        return np.array([[bindings.get(leaf, leaf.data) for leaf in member] for member in self.numbers])

    def nearest(
        self, height: Expr, values: np.ndarray, given: Mapping[Expr, Any], samples: int
    ) -> np.ndarray:
        """The stand-ins' rows. `height` is the first one's, and `given` has its other leaves by sample."""
        stride = -(-samples * len(values) // MOST_COMPARED)
        picked = {leaf: row[::stride] if np.ndim(row) else row for leaf, row in given.items()}
        (heights,) = evaluate([height], picked | dict(zip(self.rows[0], values.T[..., None])))
        heights = np.broadcast_to(heights, (len(values), -(-samples // stride)))
        members = np.argpartition(heights, range(NEAREST), axis=0)[:NEAREST]
        return np.vstack([values[chosen].T for chosen in members]).repeat(stride, axis=1)[:, :samples]


def thinned(
    roots: Sequence[Formula], is_apart: Callable[[Formula], bool]
) -> tuple[list[Formula], list[Crowd]]:
    """Formulas in normal form, with stand-ins in the place of each crowd. What `is_apart` stays as it is."""

    def split(part: Formula) -> Formula:
        arms = split_side(part) if isinstance(part, Compare) and not is_apart(part) else None
        return arms if isinstance(arms, And) and len(arms.parts) > MANY else part

    def required(formula: Formula, period: Period) -> Iterator[tuple[Formula, Period]]:
        if is_propositional(formula) and is_apart(formula):
            return
        if isinstance(formula, And | Always):
            for operand in operands(formula, period):
                yield from required(operand.formula, operand.period)
        elif isinstance(formula, Compare | Or) and is_propositional(formula):
            yield formula, period

    roots = [transform(root, split) for root in roots]
    by_period: dict[Period, list[Formula]] = {}
    for root in roots:
        for part, period in required(root, Period()):
            by_period.setdefault(period, []).append(part)
    crowds: list[Crowd] = []
    replaced: dict[Formula, Formula | None] = {}
    for family in (family for parts in by_period.values() for family in families(parts)):
        for members in _on_same_variables(family):
            crowd = _crowd(family, members, first_row=sum(len(row) for each in crowds for row in each.rows))
            crowds.append(crowd)
            replaced |= dict.fromkeys(members) | dict(zip(members, crowd.stand_ins))
    return [_pruned(root, replaced) or And(()) for root in roots], crowds


def _on_same_variables(family: Family) -> list[dict[Formula, tuple[Expr, ...]]]:
    """The large groups of members that speak of the same states, each member with its leaves."""
    groups: dict[tuple[Expr, ...], dict[Formula, tuple[Expr, ...]]] = {}
    if all(slot.kind != OPAQUE for slot in family.slots):
        for member, leaves in zip(family.members, family.leaves):
            key = tuple(leaf for leaf, slot in zip(leaves, family.slots) if slot.kind != "param")
            groups.setdefault(key, {})[member] = leaves
    return [members for members in groups.values() if len(members) > MANY]


def _crowd(family: Family, members: dict[Formula, tuple[Expr, ...]], first_row: int) -> Crowd:
    columns = dict(zip(family.slots, zip(*members.values())))
    shared = {slot: column[0] for slot, column in columns.items() if len(set(column)) == 1}
    own = [slot for slot in columns if slot not in shared]
    rows = [
        tuple(var("obstacle", first_row + index * len(own) + place) for place in range(len(own)))
        for index in range(NEAREST)
    ]
    stand_ins = [_filled(family.template, shared | dict(zip(own, row))) for row in rows]
    numbers = tuple(tuple(columns[slot][index] for slot in own) for index in range(len(members)))
    return Crowd(numbers, tuple(rows), tuple(stand_ins))


def _filled(template: Formula, leaves: dict[Expr, Expr]) -> Formula:
    def rule(part: Formula) -> Formula:
        if not isinstance(part, Compare):
            return part
        left, right = substitute([part.left, part.right], leaves)
        return replace(part, left=left, right=right)

    return transform(template, rule)


def _pruned(formula: Formula, replaced: dict[Formula, Formula | None]) -> Formula | None:
    if formula in replaced:
        return replaced[formula]
    if not isinstance(formula, And | Always):
        return formula
    parts = [kept for part in children(formula) if (kept := _pruned(part, replaced))]
    return with_children(formula, parts) if parts else None

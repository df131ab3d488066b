"""The limiter: from the input that a law requests to the nearest one that keeps the limits.

It is a fixed list of operations with no loop, so that a policy can be stored and run anywhere.

causal       the input limits as conditions on the present and the past
groups       those conditions in groups that share no input
constraint   one comparison, and the way to its boundary
active_sets  the exact nearest input, from every way that boundaries can meet
search       a good one, where those ways are too many or a boundary has no closed form
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stlc.control.limiter.active_sets import active_sets, is_solved_exactly, projections
from stlc.control.limiter.constraint import Point
from stlc.control.limiter.groups import Group, unwrapped
from stlc.control.limiter.search import search
from stlc.ir.expr import Expr, substitute, var
from stlc.ir.formula import And
from stlc.ir.shapes import families


@dataclass(frozen=True)
class Anchors:
    """Inputs that are likely to keep the limits, for a search to fall back on."""

    planned: Mapping[Expr, Expr]
    previous: Mapping[Expr, Expr]  # of the inputs that are remembered


def limited(request: Point, groups: Sequence[And], anchors: Anchors) -> Point:
    """The nearest inputs that keep some `grouped` conditions, or else those that break them least.

    Groups of one shape, such as a team's, are worked out once.
    """
    result = dict(request)
    for family in families(groups):
        group = Group(family.template)
        places = [family.slots.index(slot) for slot in group.inputs]
        members = [[leaves[place] for place in places] for leaves in family.leaves]
        planned = {slot: var("planned slot", slot.data[1]) for slot in group.inputs}
        previous = {slot: var("previous slot", slot.data[1]) for slot in group.inputs}
        remembers = any(own in anchors.previous for inputs in members for own in inputs)
        nearest = _nearest(group, [planned, previous] if remembers else [planned])

        for inputs, leaves in zip(members, family.leaves):
            filled = dict(zip(family.slots, map(unwrapped, leaves)))
            for slot, own in zip(group.inputs, inputs):
                filled[slot] = request[own]
                filled[planned[slot]] = anchors.planned[own]
                filled[previous[slot]] = anchors.previous.get(own, anchors.planned[own])
            result |= zip(inputs, substitute([nearest[slot] for slot in group.inputs], filled))
    return result


def _nearest(group: Group, anchors: list[Point]) -> Point:
    if not group.beyond_bounds:
        return group.clipped(group.request)
    sets = active_sets(group)
    candidates = [group.request]
    for active in sets or ():
        candidates += projections(active, group.request)
    if sets is None or not all(map(is_solved_exactly, sets)):
        candidates += search(group, anchors)
    return group.clipped(group.best(candidates))  # a candidate may be a rounding error outside

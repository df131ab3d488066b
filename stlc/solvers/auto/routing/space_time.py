"""A* over (node, step), clear of the tracks of other bodies (Silver, 2005)."""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import inner, loop
from stlc.codegen.signatures import Floats1, Floats2, Floats3, Ints1, ShortInts1
from stlc.solvers.auto.routing.heap import Heap, drop_least, push
from stlc.solvers.auto.routing.roadmap import Edges

BOX_POINTS = 8  # parts of a step, at whose ends a box-shaped separation is tested
TIE_BREAK = 1e-5  # among equal estimates, the state that is nearest the goal comes first


class Traffic(NamedTuple):
    """The other bodies, and the graph of the one that is being planned. Its moves take whole steps."""

    tracks: Floats3  # [sample, body, axis]
    radii: Floats1  # by body: how far to keep from it, or 0 if it does not count
    is_round: bool  # or else the separation is a box
    reach: float  # the furthest that two bodies can close in during one move
    near: Ints1  # scratch: a list of bodies
    points: Floats2
    edges: Edges


class Leg(NamedTuple):
    """It ends at a node with nothing `to_go`, between two steps, where the body can stay for `dwell`."""

    to_go: Floats1
    earliest: int
    latest: int
    dwell: int
    shut: int


class Memory(NamedTuple):
    """A state is step × nodes + node."""

    parents: ShortInts1  # by state. All are -1 between searches.
    opened: Ints1  # a list of states. The search gives up when it is full.
    heap: Heap


@inner
def _list_near(traffic: Traffic, k: int, node: int) -> int:
    count = 0
    for other in range(len(traffic.radii)):
        if traffic.radii[other] > 0:
            widest = 0.0
            for axis in range(traffic.points.shape[1]):
                widest = max(widest, abs(traffic.points[node, axis] - traffic.tracks[k, other, axis]))
            traffic.near[count] = other
            count += widest < traffic.radii[other] + traffic.reach
    return count


@inner
def _is_clear(traffic: Traffic, near: int, k: int, source: int, target: int, steps: int) -> bool:
    """Whether a move from step k on meets none of the `near` bodies."""
    tracks, points = traffic.tracks, traffic.points
    for index in range(near * steps):
        other, part = traffic.near[index // steps], index % steps
        radius = traffic.radii[other]
        # The offset between the two is linear over a step, so its square is a parabola.
        square = slope = curvature = 0.0
        for axis in range(points.shape[1]):
            velocity = (points[target, axis] - points[source, axis]) / steps
            offset = points[source, axis] + part * velocity - tracks[k + part, other, axis]
            rise = velocity - tracks[k + part + 1, other, axis] + tracks[k + part, other, axis]
            square, slope, curvature = square + offset**2, slope + offset * rise, curvature + rise**2
        share = min(max(-slope / (curvature + 1e-300), 0.0), 1.0)
        least = square + share * (2 * slope + share * curvature)
        if least < radius**2:
            return False
        if traffic.is_round or least > points.shape[1] * radius**2:
            continue
        for point in range(BOX_POINTS + 1):
            share, widest = point / BOX_POINTS, 0.0
            for axis in range(points.shape[1]):
                velocity = (points[target, axis] - points[source, axis]) / steps
                own = points[source, axis] + (part + share) * velocity
                others = (1 - share) * tracks[k + part, other, axis] + share * tracks[
                    k + part + 1, other, axis
                ]
                widest = max(widest, abs(own - others))
            if widest < radius:
                return False
    return True


@loop
def last_conflict(traffic: Traffic, node: int, start: int, end: int) -> int:
    """The last step from `start` up to `end` in which a body cannot wait at a node, or -1."""
    for k in range(end - 1, start - 1, -1):
        if not _is_clear(traffic, _list_near(traffic, k, node), k, node, node, np.int64(1)):
            return k
    return -1


@loop
def search(traffic: Traffic, leg: Leg, source: int, memory: Memory, trail: Ints1) -> tuple[int, int]:
    """From a state. Writes the states of the way into `trail`, last first. Returns how many, and the work."""
    edges, nodes, horizon = traffic.edges, len(traffic.points), len(traffic.tracks) - 1
    parents, opened, heap = memory
    opened[0] = parents[source] = source
    count, goal = 1, -1
    size = push(heap, np.int64(0), 0.0, source)
    while size and count + edges.neighbours.shape[1] < len(opened):
        state = heap.values[0]
        size = drop_least(heap, size)
        k, node = state // nodes, state % nodes
        has_arrived = leg.to_go[node] == 0 and k >= leg.earliest
        if has_arrived and last_conflict(traffic, node, k, min(k + leg.dwell, horizon)) < 0:
            goal = state
            break
        near = _list_near(traffic, k, node)
        for move in range(-1, edges.neighbours.shape[1]):  # -1 waits
            other, steps = node, np.int64(1)
            if move >= 0:
                other, steps = np.int64(edges.neighbours[node, move]), np.int64(edges.steps[node, move])
                if other < 0 or (len(edges.doors) and edges.doors[node, move] & leg.shut):
                    continue
            following, estimate = (k + steps) * nodes + other, k + steps + leg.to_go[other]
            if estimate > leg.latest or parents[following] >= 0:
                continue
            if not near or _is_clear(traffic, near, k, node, other, steps):
                opened[count], parents[following] = following, state
                count += 1
                key = max(estimate, float(leg.earliest)) + TIE_BREAK * (leg.to_go[other] - 1e-3 * k)
                size = push(heap, size, key, following)

    length = 0
    while goal >= 0:
        trail[length], length = goal, length + 1
        goal = parents[goal] if goal != source else -1
    for index in range(count):
        parents[opened[index]] = -1
    return length, count

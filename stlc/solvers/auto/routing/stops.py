"""Where in its region each stop is made: dynamic programming over candidate points, in ever smaller rings."""

from dataclasses import replace

import numpy as np

from stlc.solvers.auto.routing.places import Atlas
from stlc.solvers.auto.routing.roadmap import Mover
from stlc.solvers.auto.routing.route import Stop

RINGS = (1.5, 0.6, 0.2)  # radii, as shares of a region's extent
RING_POINTS = 12
TIE_BREAK = 0.02  # the weight of a leg's length beside its whole steps


def settled(atlas: Atlas, mover: Mover, stops: list[Stop], is_whole: bool, entry: float) -> list[Stop]:
    """One body's stops, moved so that the route is shortest, or takes the fewest whole steps.

    `entry` is the share of the way from a region's middle to its edge that a stop may go.
    """
    for ring in RINGS if len(stops) > 1 else RINGS[:1]:
        candidates, is_inside = _candidates(atlas, mover, stops, ring, entry)
        chosen = _shortest(mover, stops, candidates, is_inside, is_whole)
        ends = [stops[0].corners[0], *candidates[np.arange(len(stops)), chosen]]
        legs = (
            np.vstack([start, stop.corners[1:-1], end]) for stop, start, end in zip(stops, ends, ends[1:])
        )
        stops = [replace(stop, corners=leg) for stop, leg in zip(stops, legs)]
    return stops


def _candidates(
    atlas: Atlas, mover: Mover, stops: list[Stop], ring: float, entry: float
) -> tuple[np.ndarray, np.ndarray]:
    """[stop, candidate]: the present point, a ring, and points on the line between its neighbours."""
    regions = [stop.option.region for stop in stops]
    places = [atlas.places[region] for region in regions]
    points = np.array([stop.corners[-1] for stop in stops])[:, None]
    before = np.array([stop.corners[-2] for stop in stops])[:, None]
    after = np.array([*(stop.corners[1] for stop in stops[1:]), before[-1, 0]])[:, None]
    line = after - before
    shares = ((points - before) * line).sum(axis=2) / ((line**2).sum(axis=2) + 1e-300)
    on_line = before + shares.clip(0, 1)[..., None] * line
    radii = ring * np.array([place.extent for place in places])[:, None, None] * mover.speed.reach
    aims = np.concatenate([points + radii * _directions(points.shape[2]), on_line, before, after], axis=1)

    times = np.array([stop.visit.middle for stop in stops])
    edges, _ = mover.space.project(regions, aims, times)
    middles = np.array([place.point for place in places])[:, None]
    moved = (edges != aims).any(axis=2, keepdims=True)
    candidates = np.concatenate([points, np.where(moved, middles + entry * (edges - middles), aims)], axis=1)
    return candidates, mover.space.holds(regions, candidates, times)


def _directions(dimensions: int) -> np.ndarray:
    if dimensions == 2:
        angles = np.arange(RING_POINTS) * 2 * np.pi / RING_POINTS
        return np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([np.eye(dimensions), -np.eye(dimensions)])


def _shortest(
    mover: Mover, stops: list[Stop], candidates: np.ndarray, is_inside: np.ndarray, is_whole: bool
) -> list[int]:
    """Each stop's candidate. The first is always allowed, so there is always an answer."""
    sources, totals, choices = stops[0].corners[:1], np.zeros(1), []
    for stop, targets, allowed in zip(stops, candidates, is_inside):
        lengths = _lengths(mover, stop, sources, targets)
        lengths[:, 1:][:, ~allowed[1:]] = np.inf
        through = totals[:, None] + (np.ceil(lengths - 1e-6) + TIE_BREAK * lengths if is_whole else lengths)
        choices.append(through.argmin(axis=0))
        sources, totals = targets, through.min(axis=0)
    chosen = [int(totals.argmin())]
    for choice in choices[:0:-1]:
        chosen.append(int(choice[chosen[-1]]))
    mover.space.effort += len(stops) * 6e-5
    return chosen[::-1]


def _lengths(mover: Mover, stop: Stop, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[source, target]: of the leg to a stop, over the same inner corners. Infinite if blocked."""
    inner, shape = stop.corners[1:-1], (len(sources), len(targets))
    if len(inner):
        starts = np.vstack([sources, np.broadcast_to(inner[-1], targets.shape)])
        ends = np.vstack([np.broadcast_to(inner[0], sources.shape), targets])
    else:
        starts, ends = sources.repeat(len(targets), axis=0), np.tile(targets, (len(sources), 1))
    lengths = mover.speed.steps(ends - starts)
    if mover.every_door or not mover.space.is_convex(mover.body):
        blocked = mover.space.blocked(mover.body, starts, ends, mover.clauses_of(stop.shut))
        blocked[[0, len(sources) if len(inner) else 0]] = False
        lengths[blocked] = np.inf
    if not len(inner):
        return lengths.reshape(shape)
    between = mover.speed.steps(np.diff(inner, axis=0)).sum()
    return lengths[: len(sources), None] + between + lengths[len(sources) :]

"""Local search over witnesses: shift an event in time, rule a witness out, or cross an obstacle.

A move never names a choice in the formula. It makes up a path, on which the witnesses are picked
afresh, so one kind of move serves `or`, `until`, recurring visits and `time_to` alike.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from stlc.runtime import clause_values
from stlc.runtime.clause_kernels import FACE
from stlc.runtime.clause_values import RECORD
from stlc.solvers.auto.ilqr.active_set import Overrides
from stlc.solvers.auto.ilqr.refine import Optimum, Refiner, Start
from stlc.solvers.auto.ilqr.witnesses import Ban, Choice

OVERSHOOTS = (0.7, 1, 1.5, 2.2, 3.3, 5, 8, 12)  # multiples of the way that a plan relaxes into an obstacle


def improve(
    refiner: Refiner, optimum: Optimum, rng: np.random.Generator, effort: float, thorough: bool
) -> tuple[Optimum, bool]:
    """The best that moves make of an optimum, and whether they ran out before the effort did."""
    climb = _Climb(refiner, optimum, refiner.effort + effort)
    climb.rewitness(optimum.path, optimum.arrivals)
    while not climb.spent:
        before = climb.optimum
        climb.cross(refiner.tuning.most_events if thorough else refiner.tuning.plain_crossings)
        climb.shift(rng, thorough)
        if thorough and before is not optimum:
            climb.shift(rng, thorough=False)
        for ban in _bans(refiner, climb.optimum) if thorough else ():
            climb.rewitness(climb.optimum.path, climb.optimum.arrivals, ban)
        if climb.optimum is before or not thorough:
            break
    return climb.optimum, not climb.spent


class _Climb:
    def __init__(self, refiner: Refiner, optimum: Optimum, until: float) -> None:
        self._refiner, self._tuning, self._until = refiner, refiner.tuning, until
        self.optimum, self._events = optimum, _events(refiner, optimum)
        self._tried: set[int] = set()

    @property
    def spent(self) -> bool:
        return self._refiner.effort > self._until or self._refiner.stopped()

    def shift(self, rng: np.random.Generator, thorough: bool) -> None:
        """Pattern search on the times of events, from long shifts down to one step."""
        instance = self._refiner.instance
        shift = 3 ** round(math.log(max(instance.problem.steps + 1 - instance.start, 8) / 8, 3))
        while shift >= 1 and not self.spent:
            before = self.optimum
            for first, last, way in _shifts(len(self._events), rng, thorough):
                moved = slice(first, last + 1)
                while self.rewitness(
                    *_shifted(self._refiner, self.optimum, self._events, moved, way * shift)
                ):
                    pass
            if self.optimum is before:
                shift //= 3

    def cross(self, most: int) -> None:
        """Pass the dearest round obstacles, or other agents, on the other side: they have no witness."""
        refiner, optimum, table = self._refiner, self.optimum, self._refiner.instance.model.clauses
        prices = np.bincount(optimum.active.clauses, optimum.multipliers, table.count)
        prices *= table.is_repelling * optimum.feasible
        for clause in np.argsort(-prices)[:most].tolist():
            if prices[clause] > self._tuning.price * abs(self.optimum.cost) and not self.spent:
                path = _across(refiner, self.optimum, clause)
                if path is not None:
                    start = self._start(path, refiner.choose(path, self.optimum.arrivals))
                    self._accept(
                        refiner.refine(replace(start, detached=True), replace(self._tuning.move, hold=False))
                    )

    def rewitness(self, path: np.ndarray, arrivals: tuple[int, ...], ban: Ban | None = None) -> bool:
        """Refine the optimum with the witnesses of another path. Returns whether that was better."""
        if self.spent:
            return False
        choice = self._refiner.choose(path, arrivals, ban)
        faces = _faces_on(self._refiner, self.optimum, path).tobytes()
        banned_face = repr(ban) if ban and ban.face is not None else None
        fingerprint = hash((choice.needed.tobytes(), arrivals, faces, banned_face))
        if fingerprint in self._tried:
            return False
        self._tried.add(fingerprint)
        start = replace(self._start(self.optimum.path, choice), overrides=Overrides(path, ban))
        return self._accept(self._refiner.refine(start, self._tuning.move))

    def _start(self, path: np.ndarray, choice: Choice) -> Start:
        optimum = self.optimum
        cutoff = optimum.cost - self._tuning.gain * abs(optimum.cost) if optimum.feasible else np.inf
        return Start(path, choice, optimum.rigour, near=optimum, cutoff=cutoff)

    def _accept(self, found: Optimum | None) -> bool:
        if not found or not found.beats(self.optimum, self._tuning.gain):
            return False
        self.optimum, self._events = found, _events(self._refiner, found)
        return True


def _faces_on(refiner: Refiner, optimum: Optimum, path: np.ndarray) -> np.ndarray:
    """The best face of each of an optimum's constraints that has several, on another path."""
    table, active = refiner.instance.model.clauses, optimum.active
    several = table.face_counts[active.clauses] > 1
    if not several.any():
        return several[:0]
    items = table.items(active.clauses[several], refiner.instance.mesh.first[active.samples[several]])
    clause_values.evaluate(refiner.table, items, path)
    return items.records[items.rows[:, RECORD] + FACE]


def _across(refiner: Refiner, optimum: Optimum, clause: int) -> np.ndarray | None:
    """Let the plan relax into an obstacle, and go on that way until it is past the middle."""
    choice = refiner.choose(optimum.path, optimum.arrivals)
    start = Start(
        optimum.path,
        choice,
        optimum.rigour,
        Overrides(dropped=np.arange(refiner.instance.model.clauses.count) == clause),
        near=optimum,
    )
    relaxed = refiner.refine(start, replace(refiner.tuning.move, rounds=1))
    if relaxed is None:
        return None
    instance, depth = refiner.instance, np.inf
    nodes = instance.mesh.first[instance.start + 1 :]
    items = instance.model.clauses.items(np.full(len(nodes), clause), nodes, keep=False)
    for length in OVERSHOOTS:
        path = optimum.path + length * (relaxed.path - optimum.path)
        clause_values.evaluate(refiner.table, items, path)
        depth, before = items.values.min(), depth
        if depth > before:
            return path
    return None


@dataclass(frozen=True)
class _Witness:
    clause: int
    face: int
    sample: int


def _binding(refiner: Refiner, optimum: Optimum) -> list[_Witness]:
    """The constraints that cost something and start or end a stretch on one face, dearest first."""
    instance, active, items, tuning = refiner.instance, optimum.active, optimum.point.items, refiner.tuning
    faces = items.records[items.rows[active.costs :, RECORD] + FACE].astype(np.int64)
    steps = instance.problem.steps
    places = (instance.model.clauses.first_faces[active.clauses] + faces) * (steps + 3) + active.samples
    before = np.isin(places - 1, places) | (active.samples <= instance.start + 1)
    after = np.isin(places + 1, places) | (active.samples == steps)
    prices = np.abs(optimum.multipliers) * ~(before & after)
    order = np.argsort(-prices)[: 4 * tuning.most_events]
    order = order[prices[order] > tuning.price * max(abs(optimum.cost), 1e-300)]
    return [
        _Witness(*each)
        for each in zip(*(column[order].tolist() for column in (active.clauses, faces, active.samples)))
    ]


def _events(refiner: Refiner, optimum: Optimum) -> list[int]:
    samples = dict.fromkeys([*optimum.arrivals, *(witness.sample for witness in _binding(refiner, optimum))])
    return sorted(
        sample for sample in list(samples)[: refiner.tuning.most_events] if sample > refiner.instance.start
    )


def _shifts(events: int, rng: np.random.Generator, thorough: bool) -> Iterator[tuple[int, int, int]]:
    """Runs of events, and a direction: all of them and each alone, or if `thorough`, other runs."""
    if thorough:
        others = [(first, last) for first in range(events) for last in range(first + 1, events)]
        runs = [others[index] for index in rng.permutation(len(others))[: 2 * events]]
    else:
        runs = [(0, events - 1)] if events else []
        runs += [(int(event), int(event)) for event in rng.permutation(events)]
    for first, last in dict.fromkeys(runs):
        yield from ((first, last, way) for way in (1, -1))


def _shifted(
    refiner: Refiner, optimum: Optimum, events: list[int], moved: slice, shift: int
) -> tuple[np.ndarray, tuple[int, ...]]:
    """The plan's path with some events earlier or later, and time stretched between them."""
    start, end = refiner.instance.start, refiner.instance.problem.steps
    old = np.array([start, *events], float)
    new = old.copy()
    new[1:][moved] += shift
    new = np.clip(new, start, end)
    apart = np.arange(len(new))  # events keep their order, and push their neighbours along
    new -= apart
    new = np.maximum.accumulate(new) if shift > 0 else np.minimum.accumulate(new[::-1])[::-1]
    new = np.minimum(np.maximum(new, start) + apart, end + 1e-3 * (apart - apart[-1]))
    if max(old[-1], new[-1]) < end:
        old, new = np.append(old, end), np.append(new, end)
    arrivals = tuple(round(np.interp(each, old, new)) if each > start else each for each in optimum.arrivals)
    return warped(refiner, optimum.path, old, new), arrivals


def warped(refiner: Refiner, path: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The same states and inputs on a clock that shows the steps `new` where it showed `old`."""
    instance = refiner.instance
    now, columns = instance.mesh.times / instance.problem.dt, instance.model.time_column
    then = np.where(now > instance.start, np.interp(now, new, old), now)
    before = np.clip(np.searchsorted(now, then) - 1, 0, len(now) - 2)
    shares = ((then - now[before]) / (now[before + 1] - now[before]))[:, None]
    moved = path.copy()
    moved[:, :columns] = path[before, :columns] + shares * (
        path[before + 1, :columns] - path[before, :columns]
    )
    return moved


def _bans(refiner: Refiner, optimum: Optimum) -> list[Ban]:
    """Each dear witness, ruled out around its time, and at any time."""
    instance = refiner.instance
    reach, face_counts = max((instance.problem.steps + 1) // 8, 1), instance.model.clauses.face_counts
    chosen = set(refiner.selector.trees.read.tolist())
    nearby, anywhere = [], {}
    for witness in _binding(refiner, optimum)[: refiner.tuning.most_events]:
        face = witness.face if face_counts[witness.clause] > 1 else None
        if face is not None or witness.clause in chosen:
            nearby.append(
                Ban(witness.clause, slice(max(witness.sample - reach, 0), witness.sample + reach + 1), face)
            )
            anywhere[witness.clause, face] = Ban(witness.clause, slice(None), face)
    return [*nearby, *anywhere.values()]

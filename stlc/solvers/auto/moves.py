"""Stage 4: bend the plan's clock, rule a witness out, or cross an obstacle, and refine again.

A move never names a choice in the formula. It makes up a path, on which the witnesses are picked
afresh, so one kind of move serves `or`, `until`, recurring visits and `time_to` alike.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from stlc.runtime.stepping import FINER
from stlc.solvers.auto.refine import MOVE, Local, Refiner

GAIN = 2e-4  # the share of the cost that a move must save
PRICE = 0.02  # of the cost: a multiplier under this is not worth a move
MOST_EVENTS = 24
CROSSING = replace(MOVE, hold=False)


def improve(
    refiner: Refiner, local: Local, rng: np.random.Generator, effort: float, thorough: bool
) -> tuple[Local, bool]:
    """The best that moves make of a local optimum, and whether they ran out before the effort did."""
    climb = _Climb(refiner, local, refiner.effort + effort)
    climb.rewitness(local.trace, local.arrivals)
    while not climb.spent:
        before = climb.local
        climb.cross(MOST_EVENTS if thorough else 6)
        climb.shift(rng, thorough)
        for ban in _bans(refiner, climb.local) if thorough else ():
            climb.rewitness(climb.local.trace, climb.local.arrivals, ban)
        if climb.local is before or not thorough:
            break
    return climb.local, not climb.spent


class _Climb:
    def __init__(self, refiner: Refiner, local: Local, until: float) -> None:
        self.refiner, self.local, self.events, self._until = refiner, local, _events(refiner, local), until
        self._tried: set[int] = set()

    @property
    def spent(self) -> bool:
        return self.refiner.effort > self._until or self.refiner.stopped

    def shift(self, rng: np.random.Generator, thorough: bool) -> None:
        """Pattern search on the times of events, from long shifts down to a step of the grid."""
        refiner = self.refiner
        shift = 2 ** int(np.log2(max(refiner.samples - refiner.start, 8) / 6))
        while shift >= (1 / FINER if self.local.fine else 1) and not self.spent:
            before = self.local
            for first, last, way in _shifts(len(self.events), rng, thorough):
                moved = slice(first, last + 1)
                while self.rewitness(*_bent(refiner, self.local, self.events, moved, way * shift)):
                    pass
            shift /= 2 if self.local is before else 1

    def cross(self, most: int) -> None:
        """Pass the dearest round obstacles, or other agents, on the other side: they have no witness."""
        refiner, table = self.refiner, self.refiner.terms.table
        prices = np.bincount(self.local.constraints[:, 0], self.local.multipliers, len(table))
        prices *= refiner.terms.avoided * self.local.feasible
        for term in np.argsort(-prices)[:most].tolist():
            if prices[term] > PRICE * abs(self.local.cost) and not self.spent:
                path = _across(refiner, self.local, term)
                if path is not None:
                    refiner.choose(path, self.local.arrivals)
                    self._accept(refiner.refine(path, CROSSING, self.local, self._cutoff, detached=True))

    def rewitness(
        self, path: np.ndarray, arrivals: tuple[int, ...], ban: tuple[int, slice] | None = None
    ) -> bool:
        refiner = self.refiner
        if self.spent:
            return False
        refiner.choose(path, arrivals, ban)
        refiner.effort += 1e-4
        choice = hash((refiner.work.need.tobytes(), arrivals))
        if choice in self._tried:
            return False
        self._tried.add(choice)
        return self._accept(refiner.refine(self.local.trace, MOVE, self.local, self._cutoff))

    @property
    def _cutoff(self) -> float:
        return self.local.cost - GAIN * abs(self.local.cost) if self.local.feasible else np.inf

    def _accept(self, found: Local | None) -> bool:
        if not found or not found.beats(self.local, GAIN):
            return False
        self.local, self.events = found, _events(self.refiner, found)
        return True


def _across(refiner: Refiner, local: Local, term: int) -> np.ndarray | None:
    """Let the plan relax into an obstacle, and go on that way until it is past the middle."""
    refiner.choose(local.trace, local.arrivals)
    refiner.work.need[term] = False
    refiner.refine(local.trace, replace(MOVE, rounds=1), local)
    step, depth = refiner.trace - local.trace, np.inf
    for length in (0.7, 1, 1.5, 2.2, 3.3, 5, 8, 12):
        path = local.trace + length * step
        refiner.choose(path, local.arrivals)
        depth, before = refiner.work.values[term, refiner.start + 1 : refiner.samples].min(), depth
        if depth > before:
            return path
    return None


def _binding(refiner: Refiner, local: Local) -> tuple[np.ndarray, np.ndarray]:
    """The constraints that cost something and start or end a stretch, dearest first: terms and samples."""
    term, column = local.constraints.T
    need = np.zeros((len(refiner.work.need), refiner.samples + 2), bool)
    need[:, : refiner.start + 2] = need[:, -1] = True
    on_samples = column < refiner.samples
    sample = np.where(on_samples, column, (column - refiner.samples + FINER // 2) // FINER)
    need[term[on_samples], sample[on_samples] + 1] = True
    edge = ~(need[term, sample] & need[term, sample + 2])
    price = np.abs(local.multipliers) * edge
    order = np.argsort(-price)[: 4 * MOST_EVENTS]
    order = order[price[order] > PRICE * max(abs(local.cost), 1e-300)]
    return term[order], sample[order]


def _events(refiner: Refiner, local: Local) -> list[int]:
    samples = dict.fromkeys([*local.arrivals, *_binding(refiner, local)[1].tolist()])
    return sorted(sample for sample in list(samples)[:MOST_EVENTS] if sample > refiner.start)


def _shifts(events: int, rng: np.random.Generator, thorough: bool) -> Iterator[tuple[int, int, int]]:
    """Runs of events, and a direction: all of them, each alone, and then other runs."""
    runs = [(0, events - 1)] * bool(events) + [(int(event), int(event)) for event in rng.permutation(events)]
    if thorough:
        others = [(first, last) for first in range(events) for last in range(first + 1, events)]
        runs += [others[index] for index in rng.permutation(len(others))[: 4 * events]]
    for first, last in dict.fromkeys(runs):
        yield from ((first, last, way) for way in (1, -1))


def _bent(
    refiner: Refiner, local: Local, events: list[int], moved: slice, shift: float
) -> tuple[np.ndarray, tuple[int, ...]]:
    """The plan's path with some events earlier or later, and time stretched between them."""
    end, old = refiner.samples - 1, np.array([refiner.start, *events], float)
    new = old.copy()
    new[1:][moved] += shift
    new = np.clip(new, refiner.start, end)
    new[0] = refiner.start
    apart = np.arange(len(new))  # events keep their order, and push their neighbours along
    new -= apart
    new = np.maximum.accumulate(new) if shift > 0 else np.minimum.accumulate(new[::-1])[::-1]
    new = np.minimum(np.maximum(new, refiner.start) + apart, end + 1e-3 * (apart - apart[-1]))
    if max(old[-1], new[-1]) < end:
        old, new = np.append(old, end), np.append(new, end)
    samples = np.arange(end + 1)
    source = np.where(samples > refiner.start, np.interp(samples, new, old), samples)
    path = local.trace.copy()
    before = np.minimum(source.astype(int), end - 1)
    moving = path[: refiner.stepper.time_row]
    moving[:] = moving[:, before] + (source - before) * (moving[:, before + 1] - moving[:, before])
    arrivals = tuple(round(np.interp(a, old, new)) if a > refiner.start else a for a in local.arrivals)
    return path, arrivals


def _bans(refiner: Refiner, local: Local) -> list[tuple[int, slice]]:
    """Each dear witness, ruled out around its time, and at any time."""
    reach = max(refiner.samples // 8, 1)
    witnesses = list(zip(*(column.tolist() for column in _binding(refiner, local))))[:MOST_EVENTS]
    nearby = [(term, slice(max(sample - reach, 0), sample + reach + 1)) for term, sample in witnesses]
    return nearby + [(term, slice(None)) for term in dict.fromkeys(term for term, _ in witnesses)]

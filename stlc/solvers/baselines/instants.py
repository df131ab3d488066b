"""The instants at which a baseline evaluates comparisons: its knots, and some between the samples.

Inputs and signals jump, so a step's end differs from the next sample, and a signal may change within a step.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stlc.ir.expr import ZERO, Expr, evaluate, kinds, substitute, walk
from stlc.ir.formula import Window
from stlc.ir.integrators import is_affine
from stlc.ir.limits import EQUALITY, ROUNDING, rounding
from stlc.ir.requirements import AT_FIRST_SAMPLE
from stlc.ir.shapes import VARYING
from stlc.planning.instance import Instance
from stlc.runtime.grid import Grid

NEAR = 1e-7  # of a step: times that lie nearer than this are one
PROBES = np.linspace(NEAR, 1 - NEAR, 9)  # the shares of a stretch at which a guard is tested
DECIDED = {"time", "signal", "param"}
POINTWISE = {*VARYING, "param", AT_FIRST_SAMPLE.kind}


@dataclass(frozen=True)
class Atom:
    """One comparison, with its params filled in: `gap` must reach `margin` at samples, and zero between."""

    gap: Expr
    margin: Expr  # a variable, or zero
    is_limit: bool
    strict: bool = False
    equality: bool = False  # it is one half of one

    @cached_property
    def kinds(self) -> set[str]:
        return kinds(self.gap)


class Stretch(NamedTuple):
    """A part of one step, between two shares of it."""

    step: int
    start: float = 0.0
    end: float = 1.0


class Instant(NamedTuple):
    step: int
    share: float
    ending: bool = False  # it has the signals of just before


class Instants:
    """Knot k is number k. Instants between samples get the next numbers, as they are asked for.

    There is a knot every `stride` samples. A curved comparison is followed by cutting each step into
    `parts`. With no parts, there are only the knots.
    """

    def __init__(self, instance: Instance, stride: int = 1, parts: int = 0) -> None:
        self.instance, self.stride, self._parts = instance, stride, parts
        problem = instance.problem
        self.size = math.ceil(problem.steps / stride) + 1
        self.knots = np.minimum(np.arange(self.size) * stride, problem.steps)
        self._numbers: dict[Instant, int] = {}
        self._motions: dict[Expr, tuple[bool, bool, bool]] = {}
        self._changes: dict[int, list[float]] = {}  # by step: the shares at which signals change
        if parts and instance.forecast is not None:
            for time in instance.forecast.times / problem.dt:
                if NEAR < time % 1 < 1 - NEAR:
                    self._changes.setdefault(int(time), []).append(time % 1)

    @property
    def between(self) -> tuple[np.ndarray, np.ndarray]:
        """The step, and the share of it, of each instant that is no knot."""
        steps, shares, _ = np.array(list(self._numbers), float).reshape(-1, 3).T
        return steps.astype(int), shares

    def given_between(self) -> dict[Expr, np.ndarray]:
        """The time and the signals at those instants."""
        steps, shares = self.between
        endings = np.array([instant.ending for instant in self._numbers], bool)
        return self.given(steps + shares, np.where(endings, -NEAR, NEAR))

    def given(self, times: np.ndarray, lead: np.ndarray | float = NEAR) -> dict[Expr, np.ndarray]:
        """The same at any times, which count in steps. Signals are read a little `lead` later."""
        instance, dt = self.instance, self.instance.problem.dt
        rows = [times * dt, *(instance.forecast.at((times + lead) * dt) if instance.forecast else ())]
        leaves = instance.system.leaves[instance.model.time_column :]
        return {**dict(zip(leaves, rows)), AT_FIRST_SAMPLE: (times + lead < 1) * 1.0}

    def split(self, stretch: Stretch) -> list[Stretch]:
        """Cut wherever a signal changes."""
        step, start, end = stretch
        cuts = [share for share in self._changes.get(step, ()) if start + NEAR < share < end - NEAR]
        return [Stretch(step, *ends) for ends in pairwise([start, *cuts, end])]

    def along(self, atom: Atom, stretch: Stretch) -> list[int]:
        """The instants at which an atom must hold, to hold over a stretch in which no signal changes."""
        step, start, end = stretch
        moves, jumps, curves = self._motion(atom.gap)
        if not (self._parts and atom.kinds <= POINTWISE):
            return [step, step + 1] if moves and not jumps else [step]
        if not moves:
            return [self._number(step, start if "signal" in atom.kinds else 0)]
        inner = [part / self._parts for part in range(1, self._parts if curves else 0)]
        shares = [start, *(share for share in inner if start < share < end)]
        last = step + 1 if end == 1 and not jumps else self._number(step, end, ending=True)
        return [*(self._number(step, share) for share in shares), last]

    def _number(self, step: int, share: float, ending: bool = False) -> int:
        if share == 0:
            return step
        return self._numbers.setdefault(Instant(step, share, ending), self.size + len(self._numbers))

    def _motion(self, gap: Expr) -> tuple[bool, bool, bool]:
        """Whether it moves within a step, whether it jumps at the step's end, and whether it curves."""
        if gap not in self._motions:
            model = self.instance.model
            read = [leaf for leaf in walk([gap]) if leaf in model.columns]
            moving = {leaf for leaf in read if model.continuous[model.columns[leaf]]}
            straight = all(model.straight[model.columns[leaf]] for leaf in moving)
            curves = not (straight and is_affine([gap], moving))
            self._motions[gap] = bool(moving), len(moving) < len(read), curves
        return self._motions[gap]

    def truth(self, atom: Atom, lenient: bool = False) -> np.ndarray:
        """Of a decided atom, at the knots. If `lenient`, a limit holds wherever it might be passed."""
        instance = self.instance
        given = dict(zip(instance.system.leaves, instance.known[:, self.knots]))
        if not (lenient and atom.is_limit):
            return np.broadcast_to(_holds(atom, given), self.size)
        gap, rounded = evaluate([atom.gap, rounding(atom.gap)], given)
        allowed = 2 * EQUALITY / ROUNDING * np.nan_to_num(rounded, posinf=0).max()
        return np.broadcast_to(gap >= -allowed, self.size)

    def holds_over(self, atom: Atom, stretches: Iterable[Stretch]) -> np.ndarray:
        """Whether a decided atom holds inside each stretch. Its ends belong to their own samples."""
        steps, starts, ends = np.array(list(stretches), float).T[..., None]
        times = np.minimum((steps + starts + (ends - starts) * PROBES) * self.stride, self.knots[-1])
        given = self.given(times.ravel(), lead=0.0)
        holds = np.broadcast_to(_holds(atom, given), times.size)
        return np.asarray(holds.reshape(times.shape).all(axis=1))

    def has_no_sample(self, window: Window) -> bool:
        """Whether a window that starts within the horizon lies between two samples."""
        near, far = Grid.of(self.instance.problem).offsets(window)
        return near == far <= self.instance.problem.steps

    def switches_within_a_step(self, gap: Expr) -> bool:
        """Whether a decided comparison does. In |t - 2.5| <= 0, what is inside changes its sign."""
        gaps = substitute([gap], self.instance.problem.bindings)
        gaps += [expr.args[0] for expr in walk(gaps) if expr.op == "abs"]
        return any(self._changes_within_a_step(each) for each in gaps if kinds(each) <= DECIDED)

    def _changes_within_a_step(self, gap: Expr) -> bool:
        pieces = [piece for step in range(self.size - 1) for piece in self.split(Stretch(step))]
        steps = np.array([piece.step for piece in pieces])
        met, unmet = Atom(gap, ZERO, is_limit=False), Atom(-gap, ZERO, is_limit=False, strict=True)
        return bool(np.intersect1d(*(steps[~self.holds_over(atom, pieces)] for atom in (met, unmet))).size)


def _holds(atom: Atom, given: dict[Expr, np.ndarray]) -> np.ndarray:
    (gap,) = evaluate([atom.gap], given)
    return gap > 0 if atom.strict else gap >= 0

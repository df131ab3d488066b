"""Paths that ignore the dynamics: through the goals in some order, around what must always be avoided.

A search from rest seldom finds a long tour or the way through a maze. One that starts near such a path does.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from stlc.ir.expr import kinds
from stlc.ir.formula import (
    Always,
    And,
    Eventually,
    Formula,
    Or,
    Until,
    Window,
    children,
    conjuncts,
    is_temporal,
)
from stlc.ir.semantics import Planned
from stlc.planning.demands import STEADY, Demand
from stlc.planning.run import Run
from stlc.planning.scales import Scales
from stlc.solvers.auto.roadmap import Roadmap, states_in

MOST_GOALS = 64


@dataclass(frozen=True)
class Goal:
    places: list[np.ndarray]  # one for each alternative; NaN in the states that it leaves free
    window: Window
    recurring: bool


class Itineraries:
    def __init__(self, run: Run, scales: Scales, demands: list[Demand]) -> None:
        self.scales, self._rng, self.horizon = scales, np.random.default_rng(0), run.problem.times[-1]
        self.agents: dict[int, list[Goal]] = {}  # goals, by the first state that they speak of
        formulas = [demand.formula for demand in demands]
        for body, window, recurring in islice(_visits(formulas), MOST_GOALS):
            places = [place for part in _alternatives(body)[:8] if (place := self._place(part)) is not None]
            if places:
                first_state = int(np.isnan(places[0]).argmin())
                self.agents.setdefault(first_state, []).append(Goal(places, window, recurring))
        kept = [each.body for each in formulas if isinstance(each, Always) and each.window.start == 0]
        values = [Planned().value(part) for body in kept for part in conjuncts(body) if not is_temporal(part)]
        values = [value for value in values if kinds(value) <= {"state", *STEADY}]
        self.roadmap = Roadmap(scales, values if self.agents else [], self._rng)

    def _place(self, formula: Formula) -> np.ndarray | None:
        """A point well inside a goal and near the start, by repeated sampling around the best so far."""
        scales, value = self.scales, Planned().value(formula)
        rows = states_in(value)
        if not rows or "rho" in kinds(value):
            return None
        size, start = scales.of([value])[0], np.array(scales.system.initial)[rows, None]
        best = scales.middle[rows, None]
        for spread in 0.6 ** np.arange(12):
            points = best + spread * scales.states[rows, None] * self._rng.normal(size=(len(rows), 100))
            points[:, :1] = best
            distance = np.linalg.norm((points - start) / scales.states[rows, None], axis=0)
            depth = np.minimum(scales.at([value], rows, points)[0] / size, 0.05)
            best = points[:, [np.argmax(depth - 0.01 * distance)]]
        place = np.full(len(scales.states), np.nan)
        place[rows] = best[:, 0]
        return place

    def draw(self, run: Run, rng: np.random.Generator) -> np.ndarray:
        """A trace that visits each goal, and the recurring ones again and again. Agents travel at once."""
        trace, count = run.known.copy(), len(self.scales.states)
        ahead = slice(run.start, run.problem.steps + 1)
        here, times = trace[:count, run.start].copy(), run.problem.times[ahead]
        trace[:count, ahead] = here[:, None]
        trace[run.confirmer.stepper.input_rows, ahead] = self.scales.trim[:, None]
        for goals in self.agents.values():
            moments, path = self._tour(goals, here, times, rng)
            for row in np.flatnonzero(np.ptp(path, axis=0)):
                trace[row, ahead] = np.interp(times, moments, path[:, row])
        return trace

    def _tour(
        self, goals: list[Goal], here: np.ndarray, times: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """When to be where. A stop is two points, with a rest between them."""
        stops, now = self._order(goals, here, rng), times[0]
        lap = [stop for stop in stops if stop[0].recurring and stop[0].window.end < self.horizon]
        period = max(min((goal.window.end for goal, _ in lap), default=0) * rng.uniform(0.8, 1), 1e-9)
        laps = min(math.ceil((self.horizon - now) / period), len(times) // len(lap)) if lap else 0
        points, arrivals = [here], {}
        for goal, place in stops + lap * laps:
            target = np.where(np.isnan(place), points[-1], place)
            points += [*self.roadmap.between(points[-1], target, rng), target]
            arrivals[len(points) - 2] = goal
        path, at_stops = np.array(points), list(arrivals)
        legs = np.linalg.norm(np.diff(path, axis=0) / self.scales.states, axis=1) + 1e-9
        legs[at_stops] += rng.choice([0, 0.3]) * legs.sum() / len(at_stops)
        moments = np.concatenate([[0], np.cumsum(legs)])
        if laps:
            moments *= period / (moments[-1] - moments[at_stops[-1 - len(lap)] + 1])
        else:
            moments *= (self.horizon - now) * rng.uniform(0.7, 1) / moments[-1]
        for index, goal in arrivals.items():
            if not goal.recurring:  # hurry for a deadline, and wait for a window to open
                wanted = np.clip(moments[index], goal.window.start - now, max(goal.window.end - now, 0))
                moments[index:] += wanted - (was := moments[index])
                moments[:index] *= min(wanted / max(was, 1e-300), 1)
        return now + moments, path

    def _order(
        self, goals: list[Goal], here: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[Goal, np.ndarray]]:
        """As written, or else the nearest next, give or take; then by deadline, some of the time."""
        options = [(goal, place) for goal in goals for place in goal.places]
        stops, as_written, chance = [], rng.random() < 0.25, 3 ** rng.uniform(-1.5, 1)
        while options:
            places = np.array([place for _, place in options])
            distances = np.nansum(((places - here) / self.scales.states) ** 2, axis=1) ** 0.5
            distances += chance * rng.exponential(size=len(options))
            barred = [as_written and goal is not options[0][0] for goal, _ in options]
            goal, place = options[np.argmin(np.where(barred, np.inf, distances))]
            stops.append((goal, place))
            here = np.where(np.isnan(place), here, place)
            options = [option for option in options if option[0] is not goal]
        if rng.random() < 0.6:
            stops.sort(key=lambda stop: min(stop[0].window.end, self.horizon))
        return stops


def _visits(
    formulas: list[Formula], within: Window | None = None, recurring: bool = False
) -> Iterator[tuple[Formula, Window, bool]]:
    """What must hold at some time, with its window, and whether an `always` asks for it again."""
    for formula in dict.fromkeys(formulas):
        match formula:
            case Eventually(window) | Until(window) if not window.past:
                goal = children(formula)[-1]
                if within:
                    window = Window(within.start + window.start, within.end + window.end)
                yield goal, window, recurring
                yield from _visits([goal], window, recurring)
            case Always(window, body):
                if within is None and not recurring and window.start > 0:
                    yield body, Window(window.start, window.start), False
                yield from _visits([body], within, True)
            case And(parts) | Or(parts):
                yield from _visits(list(parts), within, recurring)


def _alternatives(goal: Formula) -> list[Formula]:
    """The ways to be in a goal now, with what it asks of other times left out."""
    match goal:
        case Or(parts):
            return [each for part in parts for each in _alternatives(part)]
        case Always(_, body):
            return _alternatives(body)
        case And(parts):
            ways = [_alternatives(part)[:1] if is_temporal(part) else [part] for part in parts]
            return [And(tuple(each for way in ways for each in way))]
    return [] if is_temporal(goal) else [goal]

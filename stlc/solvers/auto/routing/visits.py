"""The tasks as visits: be in a region at some time, within a window, after another visit, or with a key.

This is a relaxation. It keeps what a tour can express, and leaves the rest of each formula to refinement.

    eventually[a, b] φ         a visit to φ, a to b after the visit that it stands in
    always[0, d] φ             in a visit: dwell there
    φ until ψ                  a visit to ψ, which is the key to the door φ
    always (φ or once ψ)       the same, but ψ is needed only if φ is to fail; so too with `release`
    always eventually[0, b] φ  visits to φ, at most b apart
    always (φ implies …)       a response: it follows each visit that lies in φ
    always[a, b] φ             a visit, or if φ is most of the space, a door that opens at b
    φ or ψ                     alternatives of one visit, or else one of them at random
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stlc.ir.clauses import Clause, number_of, reference
from stlc.ir.expr import Expr
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Formula,
    Or,
    Release,
    Until,
    Window,
    conjuncts,
)
from stlc.ir.requirements import Invariant
from stlc.ir.shapes import is_propositional
from stlc.planning.model import Model
from stlc.solvers.auto.routing.bodies import Bodies
from stlc.solvers.auto.routing.space import Region

MOST_ALTERNATIVES = 256  # of one visit
MOST_REPEATS = 40  # of a recurring visit


@dataclass(frozen=True)
class Option:
    """One way to make a visit. Times count in steps."""

    body: int
    clauses: tuple[int, ...]  # all hold in its region
    dwell: float = 0.0
    guards: tuple[int, ...] = ()  # clauses of time and signals that must hold then

    @property
    def region(self) -> Region:
        return Region(self.body, self.clauses)


@dataclass(eq=False)
class Visit:
    """One with doors and no options is made by the clock, at its `earliest`."""

    options: list[Option]
    earliest: float = 0.0
    latest: float = math.inf
    middle: float = 0.0  # of its window, in seconds: when a region that moves is looked at
    parent: Visit | None = None  # it follows this one, by a lag within `lags`
    lags: tuple[float, float] = (0.0, math.inf)
    doors: tuple[int, ...] = ()  # clauses that must hold until it is made
    is_optional: bool = False  # a key that is needed only to pass its door
    arrivals: set[int] = field(default_factory=set)  # the `time_to`s that it holds up


@dataclass(frozen=True)
class Response:
    """Wherever `calm` fails, `reaction` must hold."""

    calm: tuple[int, ...]  # one of these clauses must hold
    reaction: Formula


@dataclass(frozen=True)
class _Moment:
    """When a formula is to hold: a lag after a visit, or after the start."""

    visit: Visit | None = None
    least: float = 0.0
    most: float = 0.0

    def later(self, least: float, most: float) -> _Moment:
        return _Moment(self.visit, self.least + least, self.most + most)


class Agenda:
    """One reading of a model's trees. Choices between unlike alternatives are made by `rng`."""

    def __init__(
        self, model: Model, bodies: Bodies, rng: np.random.Generator, is_goal: Callable[[Region], bool]
    ) -> None:
        """`is_goal` tells a region to be in from one to keep out of."""
        self._model, self._bodies, self._rng = model, bodies, rng
        self._steps, self._dt = model.problem.steps, model.problem.dt
        self.visits: list[Visit] = []
        self.responses: list[Response] = []
        self._arrival: int | None = None
        for invariant in model.requirements.invariants:
            if invariant.kind != "level":
                self._read_window(invariant, is_goal)
        for each in model.requirements.trees:
            self._arrival = each.index if each.kind == "arrival" else None
            if each.kind in ("task", "arrival", "whole plan"):
                moments = {"task": _Moment(), "arrival": _Moment(None, 0, math.inf)}
                self._read(each.tree, moments.get(each.kind, _Moment(None, self._steps, self._steps)))
        self._arrival = None
        self._merge_duplicates()

    def _read_window(self, invariant: Invariant, is_goal: Callable[[Region], bool]) -> None:
        """A region to be in for a while is a visit. One to keep out of is a door that opens by the clock."""
        start, end = self._in_steps(invariant.window)
        if start == 0 and end >= self._steps - 1e-6:
            return
        for option in self._by_body(dict.fromkeys(invariant.clauses, 0.0)):
            if is_goal(option.region):
                if start > 0:
                    self._read(
                        Always(invariant.window, And(tuple(map(reference, option.clauses)))), _Moment()
                    )
            elif start == 0 or self._rng.random() < 0.5:  # or else the body may be through before it shuts
                self.visits.append(Visit([], earliest=end, doors=option.clauses))

    def respond(self, response: Response, trigger: Visit) -> None:
        self._read(response.reaction, _Moment(trigger))

    def _read(self, formula: Formula, moment: _Moment, doors: tuple[int, ...] = ()) -> None:
        """Add the visits that make a formula hold at a moment."""
        parts = conjuncts(formula)
        while choice := next((part for part in parts if self._is_unlike_choice(part)), None):
            assert isinstance(choice, Or)
            parts.remove(choice)
            parts += conjuncts(choice.parts[self._rng.integers(len(choice.parts))])
        here = [part for part in parts if self._is_stay(part)]
        at_start = moment == _Moment()
        if here and not at_start and (visit := self._visit(And(tuple(here)), moment, doors)):
            moment, doors = _Moment(visit), ()
        for part in parts:
            if part not in here:
                self._read_later(part, moment, doors)

    def _read_later(self, formula: Formula, moment: _Moment, doors: tuple[int, ...]) -> None:
        match formula:
            case Or() if until := _weak_until(formula):
                self._read_optional_key(until.right, until.left)
            case Or(parts):  # each part is `eventually` of a stay, over one window
                assert isinstance(parts[0], Eventually)
                bodies = tuple(part.body for part in parts if isinstance(part, Eventually))
                self._read_later(Eventually(parts[0].window, Or(bodies)), moment, doors)
            case Eventually(Window(past=True), body):
                self._read(body, _Moment(None, 0, math.inf))
            case Eventually(window, body):
                self._read(body, moment.later(*self._in_steps(window)), doors)
            case Until(Window(past=False) as window, left, right):
                self._read(right, moment.later(*self._in_steps(window)), (*doors, *self._doors_in(left)))
            case Release(Window(past=False), left, right):
                self._read_optional_key(left, right)
            case Always(Window(past=False) as window, body):
                start, end = self._in_steps(window)
                for part in conjuncts(body):
                    self._read_sustained(part, moment.later(start, start), end - start)

    def _doors_in(self, formula: Formula) -> tuple[int, ...]:
        numbers = [number_of(part) for part in conjuncts(formula) if isinstance(part, Compare)]
        return tuple(number for number in numbers if self._bodies.owners[number] >= 0)

    def _read_optional_key(self, key: Formula, door: Formula) -> None:
        doors = self._doors_in(door)
        if doors and self._is_stay(key) and (visit := self._visit(key, _Moment(None, 0, math.inf), doors)):
            visit.is_optional = True

    def _read_sustained(self, formula: Formula, moment: _Moment, length: float) -> None:
        if is_propositional(formula):
            if moment.least > 0:
                self._visit(Always(Window(0, length * self._dt), formula), moment, ())
        elif isinstance(formula, Eventually) and not formula.window.past:
            self._read_recurring(formula, moment, length)
        elif isinstance(formula, Or):
            calm = [number_of(part) for part in formula.parts if isinstance(part, Compare)]
            reactions = [part for part in formula.parts if not is_propositional(part)]
            if not (calm and reactions and (self._bodies.owners[calm] >= 0).all()):
                return
            if len(calm) == 1 and isinstance(once := reactions[0], Eventually) and once.window.past:
                self._read_optional_key(once.body, reference(calm[0]))
            else:
                self.responses.append(Response(tuple(calm), reactions[0]))

    def _read_recurring(self, formula: Eventually, moment: _Moment, length: float) -> None:
        """As few visits as the period allows, or sometimes one more."""
        near, far = self._in_steps(formula.window)
        start = moment.least + (moment.visit.earliest if moment.visit else 0)
        end, period = min(start + length + near, self._steps), far - near
        if period == math.inf:
            self._read(formula.body, _Moment(None, end, self._steps))
            return
        count = max(math.ceil((end - start - near) / max(period, 1) - 1e-9), 1) + (self._rng.random() < 0.5)
        previous = None
        for index in range(min(count, MOST_REPEATS)):
            known = len(self.visits)
            earliest, latest = end - (count - 1 - index) * period, start + far + index * period
            self._read(formula.body, _Moment(None, max(earliest, start + near), latest))
            if len(self.visits) > known:
                self.visits[known].parent, self.visits[known].lags = previous, (0.0, period)
                previous = self.visits[known]

    def _in_steps(self, window: Window) -> tuple[float, float]:
        return window.start / self._dt, window.end / self._dt

    def _is_stay(self, formula: Formula) -> bool:
        """Whether it asks only to be somewhere from now on, for a while or for an instant."""
        if isinstance(formula, And | Or):
            return all(map(self._is_stay, formula.parts))
        if isinstance(formula, Always):
            return formula.window.start == 0 and not formula.window.past and is_propositional(formula.body)
        return isinstance(formula, Compare)

    def _is_unlike_choice(self, formula: Formula) -> bool:
        if not isinstance(formula, Or) or self._is_stay(formula) or not formula.parts or _weak_until(formula):
            return False
        windows = {
            part.window if isinstance(part, Eventually) and self._is_stay(part.body) else None
            for part in formula.parts
        }
        return len(windows) > 1 or None in windows

    def _visit(self, stay: Formula, moment: _Moment, doors: tuple[int, ...]) -> Visit | None:
        """A stay that needs several bodies at once gives a visit for each."""
        alternatives = [found for found in map(self._by_body, _alternatives(stay, 0.0, self._dt)) if found]
        if not alternatives:
            return None
        if any(len(options) > 1 for options in alternatives):
            visits = [Visit([option]) for option in alternatives[self._rng.integers(len(alternatives))]]
        else:
            visits = [Visit([options[0] for options in alternatives])]
        for visit in visits:
            visit.arrivals = set() if self._arrival is None or moment.visit else {self._arrival}
            visit.parent, visit.lags = moment.visit, (moment.least, moment.most)
            if moment.visit is None:
                visit.earliest, visit.latest, visit.lags = moment.least, moment.most, (0.0, math.inf)
            if visit is not visits[0] and visit.options[0].dwell < math.inf:  # they are made at once
                visit.parent, visit.lags = visits[0], (0.0, 0.0)
        visits[0].doors = doors
        self.visits += visits
        return visits[0]

    def _by_body(self, dwells: dict[int, float]) -> list[Option]:
        owners, decided = self._bodies.owners, self._model.clauses.is_decided
        guards = tuple(number for number in dwells if decided[number])
        options = []
        for body in sorted({int(owners[number]) for number in dwells} - {-1}):
            clauses = tuple(number for number in dwells if owners[number] == body)
            # What must hold for longer than the rest, such as keeping clear afterwards, is no reason to wait.
            options.append(Option(body, clauses, min(dwells[number] for number in clauses), guards))
        return options

    def _merge_duplicates(self) -> None:
        """`eventually φ` and `time_to(φ)` are one visit, though their clauses differ in their margins."""
        clauses, parents = self._model.requirements.clauses, {visit.parent for visit in self.visits}

        def meaning(option: Option) -> object:
            return frozenset(_without_margin(clauses[number]) for number in option.clauses), option.dwell

        kept: dict[object, Visit] = {}
        for visit in [each for each in self.visits if each.options]:
            key = frozenset(map(meaning, visit.options))
            twin = kept.setdefault(key, visit)
            is_plain = visit.parent is None and visit not in parents and not visit.doors
            if twin is not visit and is_plain and visit.earliest == 0 and visit.latest == math.inf:
                twin.arrivals |= visit.arrivals
                twin.is_optional = False
                self.visits.remove(visit)


def _weak_until(formula: Or) -> Until | None:
    """The `until` of `(φ until ψ) or always φ`."""
    untils = [part for part in formula.parts if isinstance(part, Until) and not part.window.past]
    kept = [part.body for part in formula.parts if isinstance(part, Always)]
    return untils[0] if len(formula.parts) == 2 and untils and kept == [untils[0].left] else None


def _without_margin(clause: Clause) -> tuple[Expr, ...]:
    leaves = (leaf for leaf in clause.leaves if "margin" not in (leaf.kind or ""))
    return clause.template.faces[0].gap, *leaves


def _alternatives(stay: Formula, dwell: float, dt: float) -> list[dict[int, float]]:
    """Its disjunctive normal form: for each way, how long each clause must hold."""
    match stay:
        case Compare():
            return [{number_of(stay): dwell}]
        case Always(window, body):
            return _alternatives(body, dwell + window.end / dt, dt)
        case Or(parts):
            return [way for part in parts for way in _alternatives(part, dwell, dt)][:MOST_ALTERNATIVES]
    assert isinstance(stay, And)
    ways: list[dict[int, float]] = [{}]
    for part in stay.parts:
        ways = [way | more for way in ways for more in _alternatives(part, dwell, dt)][:MOST_ALTERNATIVES]
    return ways

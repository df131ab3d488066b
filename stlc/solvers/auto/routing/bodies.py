"""The things that move through space: the positions that tasks speak of, and what each must keep clear of.

They are found from what the clauses read, and not from names. A state that only drives another one that
is read, such as a speed or a heading, is no position.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stlc.ir.agents import Partition, differences
from stlc.ir.clauses import number_of
from stlc.ir.expr import Expr, walk
from stlc.ir.formula import Always, And, Compare, Formula, Window, comparisons, subformulas
from stlc.ir.shapes import is_propositional
from stlc.planning.model import Model

NOBODY = -1


@dataclass(frozen=True, eq=False)
class Body:
    columns: tuple[int, ...]  # of its position
    agent: tuple[int, ...]  # the columns of all the states and inputs that move it
    is_direct: bool  # its inputs set its velocity: it has no inertia and no heading
    walls: tuple[int, ...]  # clauses that always hold, and that do not move
    enclosures: tuple[Formula, ...]  # trees that do, such as a union of rooms


@dataclass(frozen=True, eq=False)
class Bodies:
    bodies: tuple[Body, ...]
    axes: np.ndarray  # by column: its place in its body's position, or -1
    owners: np.ndarray  # by clause: the one body whose position it reads, or NOBODY
    pairs: dict[int, tuple[int, int]]  # the clauses that always set one body against another
    is_mutual: np.ndarray  # a mask of those
    is_positional: np.ndarray  # by clause: whether it reads any position
    concerns: np.ndarray  # [body, clause]: whether it reads the body's agent

    def __len__(self) -> int:
        return len(self.bodies)

    def __iter__(self) -> Iterator[Body]:
        return iter(self.bodies)

    def __getitem__(self, index: int) -> Body:
        return self.bodies[index]


def find_bodies(model: Model) -> Bodies:
    table, survey = model.clauses, _Survey(model)
    groups = survey.positions()
    axes = np.full(len(model.columns), -1)
    body_of: dict[Expr, int] = {}
    for body, group in enumerate(groups):
        axes[[model.columns[state] for state in group]] = range(len(group))
        body_of |= dict.fromkeys(group, body)

    touched = [sorted({body_of[state] for state in states if state in body_of}) for states in survey.states]
    owners = np.array([found[0] if len(found) == 1 else NOBODY for found in touched], np.int64)
    owners[_reading(model, "input", "level", "total")] = NOBODY
    pairs = {
        number: (touched[number][0], touched[number][1])
        for number in survey.always
        if len(touched[number]) == 2
    }
    is_mutual = np.zeros(table.count, bool)
    is_mutual[list(pairs)] = True

    still_owners = np.where(_reading(model, "time", "signal") | table.is_equality, NOBODY, owners)
    always, enclosures = np.array(survey.always, np.int64), _enclosures(model, still_owners)
    bodies, concerns = [], np.zeros((len(groups), table.count), bool)
    for body, group in enumerate(groups):
        agents = [agent for agent in model.requirements.agents if not set(group).isdisjoint(agent)]
        members = tuple(model.columns[member] for agent in agents for member in agent)
        columns, is_direct = tuple(model.columns[state] for state in group), survey.is_direct(group)
        walls = tuple(always[still_owners[always] == body].tolist())
        bodies.append(Body(columns, members, is_direct, walls, tuple(enclosures.get(body, ()))))
        concerns[body] = table.reading(np.isin(np.arange(len(model.columns)), members))
    return Bodies(tuple(bodies), axes, owners, pairs, is_mutual, table.reading(axes >= 0), concerns)


def _reading(model: Model, *kinds: str) -> np.ndarray:
    return model.clauses.reading(np.array([column.kind in kinds for column in model.columns]))


def _is_endless(window: Window, model: Model) -> bool:
    return window.start == 0 and window.end >= model.problem.steps * model.problem.dt * (1 - 1e-9)


def _enclosures(model: Model, owners: np.ndarray) -> dict[int, list[Formula]]:
    found: dict[int, list[Formula]] = {}
    for tree in (each.tree for each in model.requirements.trees if each.kind in ("task", "limit")):
        if isinstance(tree, Always) and _is_endless(tree.window, model) and is_propositional(tree.body):
            bodies = {int(owners[number_of(leaf)]) for leaf in comparisons(tree.body)}
            if len(bodies) == 1:
                found.setdefault(bodies.pop(), []).append(tree.body)
    return found


class _Survey:
    """What the clauses read, and what drives what."""

    def __init__(self, model: Model) -> None:
        self._model, requirements, declared = model, model.requirements, set(model.problem.x)
        self.states = [
            [leaf for leaf in clause.leaves[: len(clause.template.moving)] if leaf in declared]
            for clause in requirements.clauses
        ]
        self._trees = [
            each.tree for each in requirements.trees if each.kind in ("task", "arrival", "whole plan")
        ]
        invariants = [each for each in requirements.invariants if each.kind in ("task", "limit")]
        self._timed = [each.clauses for each in invariants if not _is_endless(each.window, model)]
        self.always = [
            number for each in invariants if _is_endless(each.window, model) for number in each.clauses
        ]
        # A plain bound that always holds, such as a speed limit, does not make a position of its state.
        self._spatial = [
            *map(number_of, comparisons(*self._trees)),
            *(n for each in self._timed for n in each),
        ]
        self._spatial += [number for number in self.always if not model.clauses.is_affine[number]]

        system = model.system
        self._driven: dict[Expr, list[Expr]] = {leaf: [] for leaf in [*system.x, *model.problem.u]}
        for state, following in zip(system.x, [*system.dynamics, *system.remembered]):
            for source in (leaf for leaf in walk([following]) if leaf in self._driven):
                self._driven[source].append(state)
        self.degrees = self._relative_degrees()

    def _relative_degrees(self) -> dict[Expr, int]:
        """For each input, and each state that inputs can move: how many integrations lie between."""
        degrees, reached = dict.fromkeys(self._model.problem.u, 0), list(self._model.problem.u)
        for source in reached:
            for state in self._driven[source]:
                if state not in degrees:
                    degrees[state] = degrees[source] + 1
                    reached.append(state)
        return degrees

    def is_direct(self, position: tuple[Expr, ...]) -> bool:
        others = (state for state, degree in self.degrees.items() if degree and state not in position)
        return all(set(position).isdisjoint(self._driven[state]) for state in others)

    def _downstream(self, state: Expr) -> set[Expr]:
        """The states that it drives: along a shortest way from the inputs, or without being driven back."""
        reached = [state]
        for source in reached:
            for each in self._driven[source]:
                rise = self.degrees[each] - self.degrees[source]
                if each not in reached and (rise > 0 or (rise == 0 and source not in self._driven[each])):
                    reached.append(each)
        return set(reached[1:])

    def _drivers(self, read: set[Expr]) -> set[Expr]:
        """Those that drive as many others as they have peers in doing so.

        So a speed and a heading are drivers, and a place that charges a battery is none.
        """
        driven, drivers = {state: self._downstream(state) & read for state in read}, set()
        for state in (each for each in read if driven[each]):
            peers = [x for x in read if driven[x] & driven[state] and self.degrees[x] == self.degrees[state]]
            if len(driven[state]) >= len(peers):
                drivers.add(state)
        return drivers

    def positions(self) -> list[tuple[Expr, ...]]:
        """Coordinates are one body's where a clause, or a goal's `and`, reads them together.

        Two of which a clause takes the difference, as a separation does, are rivals and stay apart.
        """
        read = {state for number in self._spatial for state in self.states[number] if state in self.degrees}
        drivers, always = self._drivers(read), set(self.always)
        # A limit on the speed makes no position of its vertical part, though nothing may read the height.
        counted = [n for n in self._spatial if n not in always or drivers.isdisjoint(self.states[n])]
        read &= {state for number in counted for state in self.states[number]} - drivers
        read -= {each for state in read for each in self._downstream(state)}
        partition = Partition([state] for state in self._model.problem.x if state in read)
        rivalries = {number: self._rivals(number) for number in self._spatial}
        rivals = {pair for pairs in rivalries.values() for pair in pairs}

        def join(states: list[Expr]) -> None:
            members = [member for group in partition.sets_of(states) for member in group]
            if not any((a, b) in rivals for a in members for b in members):
                partition.join(states)

        for number in self._spatial:
            if not rivalries[number] and len(partition.sets_of(self.states[number])) > 1:
                join(self.states[number])
        lone = {group[0] for group in partition.groups if len(group) == 1}
        conjunctions = [each.parts for each in subformulas(*self._trees) if isinstance(each, And)]
        goals = [[number_of(part) for part in parts if isinstance(part, Compare)] for parts in conjunctions]
        for numbers in [*goals, *self._timed]:
            states = [
                state for number in numbers for state in self.states[number] if partition.sets_of([state])
            ]
            for earlier, later in zip(states, states[1:]):
                if earlier in lone or later in lone:
                    join([earlier, later])
        return partition.groups

    def _rivals(self, number: int) -> list[tuple[Expr, Expr]]:
        """A separation takes several differences, or one with either sign."""
        clause = self._model.requirements.clauses[number]
        pairs = differences(clause.template)
        if len(pairs) > 1 or len(clause.template.faces) == 2:
            return [(clause.leaves[a], clause.leaves[b]) for a, b in pairs]
        return []

"""Which variables belong together: the agents of a team, and so the blocks of every Jacobian."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from stlc.ir.clauses import Clause, Template
from stlc.ir.corners import summands
from stlc.ir.expr import Expr, walk
from stlc.ir.system import System

LARGEST_AGENT = 24  # variables. A comparison that would join more, such as a shared budget, joins nothing.


class Partition:
    """Disjoint sets of variables, which can be joined."""

    def __init__(self, groups: Iterable[Sequence[Expr]]) -> None:
        self._order: dict[Expr, int] = {}
        self._sets: dict[Expr, list[Expr]] = {}
        for group in map(list, groups):
            for member in group:
                self._order[member], self._sets[member] = len(self._order), group

    def sets_of(self, leaves: Iterable[Expr]) -> list[list[Expr]]:
        """The distinct sets that hold some leaves. A leaf that is in none is ignored."""
        return list({id(found): found for leaf in leaves if (found := self._sets.get(leaf))}.values())

    def join(self, leaves: Iterable[Expr], most: float = float("inf")) -> None:
        sets = sorted(self.sets_of(leaves), key=len)
        if len(sets) > 1 and sum(map(len, sets)) <= most:
            largest = sets.pop()
            for member in [member for smaller in sets for member in smaller]:
                largest.append(member)
                self._sets[member] = largest

    @property
    def groups(self) -> list[tuple[Expr, ...]]:
        """In the order in which the variables were first given."""
        return [tuple(sorted(group, key=self._order.__getitem__)) for group in self.sets_of(self._order)]


def agents(system: System, clauses: Iterable[Clause]) -> list[tuple[Expr, ...]]:
    """Each agent's states and inputs. No agent's dynamics read another's variables.

    Variables that the dynamics couple are one agent's. So are those that one clause reads, such as the
    x and y of a distance, unless the clause sets them against each other, as a separation does.
    """
    partition = Partition([leaf] for leaf in [*system.x, *system.problem.u])
    for state, following in zip(system.x, [*system.dynamics, *system.remembered]):
        partition.join([state, *walk([following])])
    for clause in clauses:
        moving = clause.leaves[: len(clause.template.moving)]
        if len(partition.sets_of(moving)) > 1 and not _is_relative(clause, partition):
            partition.join(moving, most=LARGEST_AGENT)
    return partition.groups


def _is_relative(clause: Clause, partition: Partition) -> bool:
    """Whether it takes one set's state from another's, and reads states in no other way."""
    pairs = differences(clause.template)
    apart = [len(partition.sets_of(clause.leaves[slot] for slot in pair)) == 2 for pair in pairs]
    return bool(pairs) and all(apart)


@lru_cache(maxsize=256)
def differences(template: Template) -> list[tuple[int, int]]:
    """The pairs of slots a and b, where a template reads states only as a - b. Otherwise none."""
    pairs: dict[tuple[int, int], None] = {}
    stack = [face.gap for face in template.faces]
    seen: set[Expr] = set()
    while stack:
        terms = summands(stack.pop(), lambda factor: factor.op == "const")
        states = [term for term in terms if term.kind == "state"]
        if states and (len(states) != 2 or terms[states[0]].data != -terms[states[1]].data):
            return []
        if states:
            first, second = sorted(state.data[1] for state in states)
            pairs[first, second] = None
        inner = [arg for term in terms for arg in term.args if arg not in seen]
        seen.update(inner)
        stack += inner
    return list(pairs)

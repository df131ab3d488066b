"""The formulas as tables, from which `kernels.witness` picks the constraints that carry them."""

import numpy as np

from stlc.codegen.emit import SERIES
from stlc.ir.expr import Expr, var, variables
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Or,
    Previous,
    Release,
    Temporal,
    Until,
    Window,
    children,
    subformulas,
)
from stlc.ir.semantics import Planned, worst_if_nan
from stlc.runtime.grid import Grid
from stlc.runtime.program import Program
from stlc.solvers.auto import witness
from stlc.solvers.auto.terms import Terms

KINDS = (Compare, And, Or, Always, Eventually, Until, Release, Previous)  # in `witness`'s order


class Scaled(Planned):
    """Robustness with every comparison in units of its own size."""

    def compare(self, formula: Compare) -> Expr:
        return worst_if_nan(formula.value * var("weight", formula.left.data[1]))


class Logic:
    def __init__(self, terms: Terms) -> None:
        self.terms, count = terms, len(terms.comparisons)
        self.formulas = subformulas(*(root.formula for root in terms.roots))
        choices = [part for part in self.formulas if isinstance(part, Or | Eventually | Until | Release)]
        arrivals = [root.formula for root in terms.roots if root.at == "arrival"]
        options = [child for part in choices for child in children(part)]
        self.weighed, semantics = list(dict.fromkeys(arrivals + options)), Scaled()
        outputs = [semantics.value(part) for part in self.weighed]
        weights = dict(zip(variables("weight", count), 1 / terms.sizes[len(terms.sizes) - count :]))
        self.program = Program(SERIES, outputs, variables("term", count), weights)


class Selector:
    """Picks witnesses on one grid, from the terms' values in the columns from `offset` on."""

    def __init__(self, logic: Logic, grid: Grid, values: np.ndarray, offset: int) -> None:
        terms, places = logic.terms, {part: index for index, part in enumerate(logic.formulas)}
        first = len(values) - len(terms.comparisons)
        self.offset, self.binding = offset, logic.program.bind(grid, values[first:, offset:], grid.size)
        outputs = dict(zip(logic.weighed, self.binding.outputs))
        nodes, links = [], [0]
        for part in logic.formulas:
            begin = first + part.left.data[1] if isinstance(part, Compare) else len(links)
            links += [places[child] for child in children(part)]
            window = part.window if isinstance(part, Temporal) else Window()
            reach = *grid.offsets(window), -1 if window.past else 1
            address = outputs[part].ctypes.data if part in outputs else 0
            nodes.append((KINDS.index(type(part)), begin, len(links), *reach, address))
        self.nodes, self.links = np.array(nodes, np.int64).reshape(-1, 7), np.array(links, np.int64)
        self.required = np.zeros((len(nodes), grid.size), bool)
        roots = [root for root in terms.roots if root.at == "first" or not offset]
        self.arrivals = [places[root.formula] for root in roots if root.at == "arrival"]
        self.goals = [outputs[root.formula] for root in roots if root.at == "arrival"]
        fixed = [(places[root.formula], -(root.at == "last")) for root in roots if root.at != "arrival"]
        self.fixed = tuple(np.array(fixed, np.int64).reshape(-1, 2).T)

    def first_arrivals(self) -> tuple[int, ...]:
        """The first sample at which each `time_to` is met, or else the closest."""
        if self.goals:
            self.binding.run()
        return tuple(int(np.minimum(goal[: self.required.shape[1]], 0).argmax()) for goal in self.goals)

    def mark(self, need: np.ndarray, arrivals: tuple[int, ...]) -> None:
        self.required[self.fixed] = True
        for node, sample in zip(self.arrivals, arrivals):
            self.required[node, sample] = True
        witness.select(self.binding.address, self.nodes, self.links, self.required, need, self.offset)

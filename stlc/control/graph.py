"""A policy's operations, as an expression graph and as the arrays that docs/formats.md describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from stlc.ir.expr import TIME, Expr, const, data, node, var, variables, walk
from stlc.ir.fields import stored
from stlc.ir.operators import OPERATORS

if TYPE_CHECKING:
    from stlc.control.evaluation import Evaluator

NEWER_LEAVES = ("data", "signal")  # that format 1 does not have


@dataclass(frozen=True, eq=False)
class Graph:
    """It holds no number of any one plan, so all plans of a model share it, and its machine code.

    Its leaves are the states, the memories after them, the time, the signals, `columns` and `constants`.
    """

    state_count: int
    inputs: Sequence[Expr]
    columns: Sequence[Expr]  # the leaf that stands for each row of a policy's table
    next_step: Sequence[Expr] = ()  # each memory's value for the first call of the next step
    same_step: Sequence[Expr] = ()  # and for a later call within this one
    constants: Sequence[Expr] = ()  # such as params
    signal_count: int = 0

    @property
    def memories(self) -> list[Expr]:
        return variables("state", self.state_count + len(self.next_step))[self.state_count :]

    @property
    def outputs(self) -> list[Expr]:
        return [*self.inputs, *self.next_step, *self.same_step]

    @property
    def scalars(self) -> list[Expr]:
        """The leaves that are the same for all loops at one time."""
        return [TIME, *variables("signal", self.signal_count), *self.constants, *self.columns]

    @cached_property
    def evaluator(self) -> Evaluator:
        from stlc.control.evaluation import Evaluator  # saving and loading need no compiler

        return Evaluator(
            variables("state", self.state_count + len(self.next_step)), self.scalars, self.outputs
        )

    def arrays(self, constants: Sequence[float]) -> dict[str, np.ndarray]:
        """With the values of its `constants` written in."""
        order = walk(self.outputs)
        places = {expr: place for place, expr in enumerate(order)}
        fields = [expr for expr in order if expr.op == "data"]
        leaves: dict[Expr, tuple[str, float]] = {}
        leaves |= {leaf: ("const", value) for leaf, value in zip(self.constants, constants)}
        leaves |= {leaf: ("table", row) for row, leaf in enumerate(self.columns)}
        leaves |= {leaf: ("data", index) for index, leaf in enumerate(fields)}
        entries = [leaves.get(expr) or _entry(expr) for expr in order]

        arguments = np.full((len(order), max([4, *(len(expr.args) for expr in order)])), -1)
        for row, expr in zip(arguments, order):
            row[: len(expr.args)] = [places[arg] for arg in expr.args]
        nodes = {"input": self.inputs, "memory": self.next_step, "same_step": self.same_step}
        return {
            "state_count": np.array(self.state_count),
            "operators": np.array([operator for operator, _ in entries], str),
            "arguments": arguments,
            "numbers": np.array([number for _, number in entries], float),
            **{f"{name}_nodes": np.array([places[e] for e in own], int) for name, own in nodes.items()},
            **stored.to_arrays([expr.data for expr in fields]),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], columns: int, signal_count: int) -> Graph:
        """Raises ValueError, TypeError or LookupError on arrays that are not a graph's."""
        state_count, memory_count = int(arrays["state_count"]), len(arrays["memory_nodes"])
        sizes = {"state": state_count + memory_count, "table": columns, "signal": signal_count, "time": 1}
        nodes: list[Expr] = []
        for op, args, number in zip(*(arrays[key].tolist() for key in ("operators", "arguments", "numbers"))):
            if op == "const":
                nodes.append(const(number))
            elif op == "data":
                nodes.append(data(stored.from_arrays(arrays, int(number))))
            elif op in sizes:
                nodes.append(var(op, range(sizes[op])[int(number)]))
            else:
                nodes.append(node(op, tuple(nodes[args[i]] for i in range(OPERATORS[op].arity))))
                stored.check_operands(op, [arg.data for arg in nodes[-1].args])

        def listed(key: str) -> list[Expr]:
            return [nodes[place] for place in arrays[key]]

        # With no nodes for them, the memories stay as they are within a step.
        unchanged = variables("state", sizes["state"])[state_count:]
        same_step = listed("same_step_nodes") if "same_step_nodes" in arrays else unchanged
        if len(same_step) != memory_count:
            raise ValueError("the memories do not fit together")
        table = variables("table", columns)
        return cls(
            state_count, listed("input_nodes"), table, listed("memory_nodes"), same_step, (), signal_count
        )


def _entry(expr: Expr) -> tuple[str, float]:
    """A node's operator and number."""
    if expr.op == "var":
        return expr.data
    return expr.op, expr.data if expr.op == "const" else 0

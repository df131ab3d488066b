"""Feedback policies: a control law as expressions over a table, and its stored form."""

import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.expr import TIME, Expr, const, data, node, substitute, var, variables, walk
from stlc.ir.fields import stored
from stlc.ir.operators import OPERATORS
from stlc.ir.problem import Problem
from stlc.ir.saturation import retreat, saturated
from stlc.ir.system import constants, system_of
from stlc.planning.plan import Law


class Policy:
    """`policy(t, x)` gives the input for flat states `x` at time `t`, within the input limits.

    A limit on an input's rate counts from the call at the sample before, or else from the plan.
    """

    def __init__(
        self, law: Law, states: int, dt: float, memory: list[Expr], planned_memory: np.ndarray
    ) -> None:
        self.law, self.states, self.dt = law, states, dt
        self.memory = memory  # the next values of the states after the mission's own
        self.planned_memory = planned_memory  # (samples, memories)
        self._sample, self._busy = -2, threading.Lock()

    @classmethod
    def of(cls, problem: Problem, law: Law, plan: np.ndarray | None = None) -> "Policy":
        """Close a law over its mission: the limits, params and signals become part of it.

        The inputs of a `plan`'s trace keep the limits, so the policy can fall back on them.
        """
        system = system_of(replace(problem, tasks=(), cost=None, dynamics=tuple(problem.x), plant=None))
        count, samples = len(problem.x), law.table.shape[1]
        known: dict[Expr, Any] = constants(problem)
        limited = system.causal(saturated(problem, thorough=True))
        inputs = substitute(limited, dict(zip(problem.u, law.inputs)))
        trace, table = np.transpose([system.initial(problem)] * samples), law.table
        if plan is not None:  # its memories are the plant's, and the rows after them join the table
            rest = plan[len(system.x) - len(system.leaves) :, :samples]
            system.remember(trace := np.vstack([plan[:count, :samples], trace[count:], rest]), problem)
            table = np.vstack([table, rest])
            planned = variables("table", len(table))[len(law.table) :]
            inputs = retreat(problem, inputs, planned[: len(inputs)])
            known |= zip(problem.w, planned[len(inputs) + 1 :])
        memory = substitute(system.remembered, dict(zip(problem.u, inputs)))
        inputs, memory = substitute(inputs, known), substitute(memory, known)
        return cls(Law(inputs, table), count, problem.dt, memory, trace[count : len(system.x)].T.copy())

    def __call__(self, t: float, x: Any) -> np.ndarray:
        try:
            x = np.asarray(x, float)
        except (TypeError, ValueError) as error:
            raise StlcError(f"the policy takes its states as numbers: {error}") from None
        if x.shape != (self.states,):
            if x.ndim == 2 and x.shape[1] == self.states and not self.memory:
                return np.array([self(t, row) for row in x])
            raise StlcError(f"the policy takes {self.states} states as a flat array, not shape {x.shape}")
        if not math.isfinite(t):
            raise StlcError(f"the policy takes a finite time, not {t}")
        with self._busy:  # the kernel has one set of buffers
            return self._input(t, x)

    def _input(self, t: float, x: np.ndarray) -> np.ndarray:
        run, values, table = self._compiled
        k = min(max(int(t / self.dt + 1e-6), 0), len(table) - 1)
        count, remembered = self.states, len(self.memory)
        if remembered and k != self._sample:
            follows = k == self._sample + 1 and math.isfinite(sum(values[-remembered:].tolist()))
            values[count : count + remembered] = values[-remembered:] if follows else self.planned_memory[k]
            self._sample = k
        values[:count] = x
        values[count + remembered] = t
        first = count + remembered + 1
        values[first : first + table.shape[1]] = table[k]
        run()
        return values[first + table.shape[1] :][: len(self.law.inputs)].copy()

    @cached_property
    def _compiled(self) -> tuple[Any, np.ndarray, np.ndarray]:
        from stlc.codegen.emit import SCALAR
        from stlc.codegen.native import addresses, build

        reads = [*variables("state", self.states + len(self.memory)), TIME, *self.law.columns]
        writes = [*self.law.inputs, *self.memory]
        values = np.zeros(len(reads) + len(writes))
        function, rows = build(SCALAR, reads, writes).function, addresses(values[:, None])
        address = rows.ctypes.data
        return lambda _keep=rows: function(address, 0, 0, 1), values, np.ascontiguousarray(self.law.table.T)

    def __reduce__(self) -> tuple[Any, ...]:
        return Policy.from_arrays, (self.arrays(),)

    def arrays(self) -> dict[str, np.ndarray]:
        """The stored form, which docs/formats.md describes."""
        order = walk([*self.law.inputs, *self.memory])
        place = {expr: index for index, expr in enumerate(order)}
        fields = [expr.data for expr in order if expr.op == "data"]
        width = max([4, *(len(expr.args) for expr in order)])

        def number(expr: Expr) -> float:
            if expr.op == "data":
                return fields.index(expr.data)
            return expr.data[1] if expr.kind else expr.data or 0

        return {
            **stored.to_arrays(fields),
            "operators": np.array([expr.kind or expr.op for expr in order], str),
            "arguments": np.array([[*map(place.get, e.args), *[-1] * width][:width] for e in order], int),
            "numbers": np.array(list(map(number, order)), float),
            "input_nodes": np.array([place[expr] for expr in self.law.inputs], int),
            "memory_nodes": np.array([place[expr] for expr in self.memory], int),
            "planned_memory": self.planned_memory,
            "table": self.law.table,
            "state_count": np.array(self.states),
            "dt": np.array(self.dt),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Policy":
        """Raises ValueError, KeyError or IndexError on arrays that are not a policy's."""
        table, states = np.asarray(arrays["table"], float), int(arrays["state_count"])
        sizes = {"state": states + len(arrays["memory_nodes"]), "table": len(table), "time": 1}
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
                stored.check_operands(nodes[-1].op, [arg.data for arg in nodes[-1].args])
        inputs, memory = ([nodes[index] for index in arrays[key]] for key in ("input_nodes", "memory_nodes"))
        dt, planned, (_, samples) = float(arrays["dt"]), arrays["planned_memory"], table.shape
        if not (samples and dt > 0) or (memory and planned.shape != (samples, len(memory))):
            raise ValueError("the table, the step and the memory do not fit together")
        return cls(Law(inputs, table), states, dt, memory, planned)

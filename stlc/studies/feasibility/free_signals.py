"""A spec as a mission whose inputs are its signals, and a plan for that mission as a trace."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from stlc.ir.expr import TIME, ZERO, Expr, evaluate, kinds, node, rewrite, variables, walk
from stlc.ir.formula import Compare, Formula, comparisons, transform
from stlc.ir.problem import Problem, Settings, Variable, labels
from stlc.ir.system import formulas_in, mentioned

LEDGE = 0.6  # the stretch of a free input that gives a value which its signal is tested for, such as a gear
DECIMALS = (0, 3)  # to which a trace is also rounded: a search comes near an equality, and rarely onto it


class FreeSignals:
    """`mission` has an input for each signal, after the spec's own inputs.

    Where there are no dynamics, the input for a signal under `prev` is its change since the sample before,
    which suits ramps and counters. With `samples`, a trace is only the start of a plan.
    """

    def __init__(self, spec: Problem, samples: int | None = None) -> None:
        self.spec = spec
        self.samples = samples
        own_inputs = len(spec.u)
        added_inputs = len(spec.w) if spec.w or own_inputs else 1  # a mission needs an input
        free = dict(zip(spec.w, variables("input", own_inputs + added_inputs)[own_inputs:]))

        summed = [] if spec.dynamics else _under_prev(spec)
        sums = variables("state", len(summed))
        for signal, previous in zip(summed, sums):
            free[signal] = previous + free[signal]

        tested = _tested_values(spec)
        self._stand_ins = {signal: _staircase(free[signal], tested[signal]) for signal in spec.w}
        self.mission = replace(
            spec,
            inputs=(*spec.inputs, Variable("signals", (added_inputs,), own_inputs)),
            signals=(),
            dynamics=tuple(rewrite(spec.dynamics, self._leaf)),
            plant=spec.plant and tuple(rewrite(spec.plant, self._leaf)),
            noise=(0.0,) * len(spec.noise),
            tasks=tuple(replace(task, formula=self._freed(task.formula)) for task in spec.tasks),
            limits=tuple(replace(limit, formula=self._freed(limit.formula)) for limit in spec.limits),
            cost=ZERO,
            settings=Settings(),
        )
        if not spec.dynamics:
            advance = [free[signal] for signal in summed] or [ZERO]  # a mission needs a state, too
            self.mission = replace(
                self.mission,
                states=(Variable("sums", (len(advance),), 0),),
                start=(ZERO,) * len(advance),
                initial=(0.0,) * len(advance),
                noise=(0.0,) * len(advance),
                dynamics=tuple(advance),
                integrator="discrete",
            )

    def traces(self, states: np.ndarray, inputs: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        """A plan as the columns of a trace. Then tidied, unless the signals may drive dynamics."""
        spec, mission = self.spec, self.mission
        states, inputs = states[: self.samples], inputs[: self.samples]
        known = dict(zip(mission.x, states.T)) | dict(zip(mission.u, inputs.T))
        rows = evaluate(self._stand_ins.values(), known)
        columns = {"t": mission.times[: self.samples]}
        columns |= dict(zip(labels(spec.states), states.T))
        columns |= dict(zip(labels(spec.inputs), inputs.T))
        yield columns | self._signal_columns(rows)
        if spec.dynamics:
            return
        for decimals in DECIMALS:
            yield columns | self._signal_columns([np.round(row, decimals) for row in rows])
        yield columns | self._signal_columns(self._onto_equalities(rows, columns["t"]))

    def _onto_equalities(self, rows: list[np.ndarray], times: np.ndarray) -> list[np.ndarray]:
        """A plan meets `x == 2 * y` only to its slack, and the monitor allows none. So x is computed."""
        spec = self.spec
        values = dict(zip(spec.w, rows))
        equalities = [test for test in comparisons(*spec.formulas) if test.relation == "=="]
        sides = [pair for test in equalities for pair in permutations((test.left, test.right))]
        for signal, other in sides:
            if signal in values and kinds(other) <= {"signal", "param", "time"}:
                (exact,) = evaluate([other], {**spec.bindings, **values, TIME: times})
                values[signal] = np.where(
                    np.isclose(values[signal], exact, 1e-4, 1e-4), exact, values[signal]
                )
        return list(values.values())

    def _signal_columns(self, rows: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Each with the type that the spec reads it as."""
        columns = {}
        for signal in self.spec.signals:
            for label, row in zip(signal.labels, rows[signal.slots]):
                if signal.type == "boolean":
                    row = row != 0
                elif signal.type == "text":
                    texts = dict(enumerate(self.spec.texts))
                    row = np.array([texts.get(code, f"(other {code})") for code in row.tolist()])
                columns[label] = row
        return columns

    def _freed(self, formula: Formula) -> Formula:
        return transform(formula, self._comparison)

    def _comparison(self, formula: Formula) -> Formula:
        if not isinstance(formula, Compare):
            return formula
        left, right = rewrite([formula.left, formula.right], self._leaf)
        return replace(formula, left=left, right=right)

    def _leaf(self, expr: Expr) -> Expr | None:
        if expr.op in ("rho", "time_to"):
            return node(expr.op, data=self._freed(expr.data))
        return self._stand_ins.get(expr)


def _under_prev(spec: Problem) -> list[Expr]:
    remembered = set(walk(expr for expr in walk(mentioned(spec)) if expr.op == "prev"))
    return [signal for signal in spec.w if signal in remembered]


def _tested_values(spec: Problem) -> dict[Expr, set[float]]:
    """The numbers that each signal is compared with by `==` or `!=`."""
    tested: dict[Expr, set[float]] = {signal: set() for signal in spec.w}
    for test in comparisons(*spec.formulas, *formulas_in(spec, "rho")):
        for signal, other in permutations((test.left, test.right)):
            if test.relation in ("==", "!=") and signal in tested and kinds(other) <= {"param"}:
                (value,) = evaluate([other], spec.bindings)
                tested[signal].add(float(value))
    return tested


def _staircase(free: Expr, values: set[float]) -> Expr:
    """A rising function of `free` that takes every value, and stays at each of `values` along a ledge."""
    if not values:
        return free
    signal = free + LEDGE / 2
    for ledges_below, value in enumerate(sorted(values)):
        shifted = free - (ledges_below + 0.5) * LEDGE
        signal = shifted.below(value - LEDGE, signal, shifted.at_least(value))
    return signal

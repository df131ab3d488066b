"""A mission that is lowered once, and gives its `Problem` for any values of its params."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from stlc.frontend.analysis import Analysis, analyse, checked, constant
from stlc.frontend.statements import Dependence
from stlc.frontend.values import Array
from stlc.ir.expr import Expr, evaluate, walk
from stlc.ir.problem import Problem


class Template:
    """New values reuse the expressions and formulas, unless they change a size, a window or the like."""

    def __init__(self, analysis: Analysis) -> None:
        self.problem = checked(analysis).problem
        self._usual = self._latest = _Lowered(analysis.problem, analysis.dependence)

    def with_params(self, params: Mapping[str, Any]) -> Problem:
        """What `compile_problem` gives, with the same errors."""
        if self._usual.params.keys() >= params.keys():
            overrides = {name: constant(value, f"the param `{name}`") for name, value in params.items()}
            for lowered in dict.fromkeys([self._usual, self._latest]):
                if problem := lowered.rebound(overrides):
                    return problem
        analysis = checked(analyse(self.problem.source, params))
        self._latest = _Lowered(analysis.problem, analysis.dependence)
        return analysis.problem


class _Numbers:
    """Some constants of a mission. Only those that read params are evaluated again."""

    def __init__(self, exprs: Iterable[Expr]) -> None:
        exprs = list(exprs)
        self.plain = [expr.data if expr.op == "const" else math.nan for expr in exprs]
        self.varying = {index: expr for index, expr in enumerate(exprs) if expr.op != "const"}
        self.reads = [leaf for leaf in walk(self.varying.values()) if leaf.kind == "param"]

    def at(self, param_values: Sequence[float]) -> list[float]:
        numbers = self.plain.copy()
        if self.varying:
            bindings = {leaf: param_values[leaf.data[1]] for leaf in self.reads}
            for index, number in zip(self.varying, evaluate(self.varying.values(), bindings)):
                numbers[index] = float(number)
        return numbers


class _Lowered:
    """One structure, and how the numbers outside it follow from the params."""

    def __init__(self, problem: Problem, dependence: Dependence) -> None:
        self.problem = problem
        self.params = {param.name: param for param in problem.params}
        self.fixed = [leaf.data[1] for leaf in dependence.structural]
        self.defaults = {name: _Numbers(exprs) for name, exprs in dependence.defaults.items()}
        self.initial = _Numbers(problem.start)
        self.noise = _Numbers(dependence.noise)
        self.margins = _Numbers(dependence.margins)

    def rebound(self, overrides: Mapping[str, Array]) -> Problem | None:
        """None where the values need another structure, or are wrong. Lowering them says what is wrong."""
        problem = self.problem
        values: list[float] = []
        derived: dict[int, Expr] = {}
        for name, param in self.params.items():
            default = self.defaults[name]
            numbers = usual = default.at(values)
            if default.varying and any(map(math.isnan, usual)):
                return None
            if name in overrides:
                if overrides[name].shape != param.shape:
                    return None
                numbers = overrides[name].ravel().tolist()
            if default.varying and numbers == usual:
                derived |= {param.offset + index: expr for index, expr in default.varying.items()}
            values += numbers
        if any(values[slot] != problem.param_values[slot] for slot in self.fixed):
            return None
        initial, noise, margins = (each.at(values) for each in (self.initial, self.noise, self.margins))
        if not all(map(math.isfinite, initial + noise + margins)) or min(noise, default=0) < 0:
            return None
        tasks = problem.tasks
        if self.margins.varying:
            tasks = tuple(replace(task, margin=margin) for task, margin in zip(tasks, margins[1:]))
        return replace(
            problem,
            param_values=tuple(values),
            derived=derived,
            initial=tuple(initial),
            noise=tuple(noise),
            margin=margins[0],
            tasks=tasks,
        )

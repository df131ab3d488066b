"""A mission that is lowered once, and gives its `Problem` for any values of its params."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stlc.frontend.analysis import Analysis, analyse, checked, constant
from stlc.frontend.dependence import Dependence
from stlc.frontend.values import Array
from stlc.ir.expr import Expr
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


class _Lowered:
    """One structure, and how the numbers outside it follow from the params."""

    def __init__(self, problem: Problem, dependence: Dependence) -> None:
        self.problem, self.dependence = problem, dependence
        self.params = {param.name: param for param in problem.params}
        self.structural = [leaf.data[1] for leaf in dependence.structural]

    def rebound(self, overrides: Mapping[str, Array]) -> Problem | None:
        """None where the values need another structure, or are wrong. Lowering them says what is wrong."""
        problem, dependence = self.problem, self.dependence
        values: list[float] = []
        derived: dict[int, Expr] = {}
        for name, param in self.params.items():
            default = dependence.defaults[name]
            numbers = usual = default.at(values)
            if default.formulas and any(map(math.isnan, usual)):
                return None
            if name in overrides:
                if overrides[name].shape != param.shape:
                    return None
                numbers = overrides[name].ravel().tolist()
            if default.formulas and numbers == usual and param.offset not in problem.ranges:
                derived |= {param.offset + index: expr for index, expr in default.formulas.items()}
            values += numbers
        if any(values[slot] != problem.param_values[slot] for slot in self.structural):
            return None
        if not all(check.holds(values) for check in dependence.checks):
            return None
        initial = dependence.initial.at(values)
        noise = dependence.noise.at(values)
        margins = dependence.margins.at(values)
        if not all(map(math.isfinite, initial + noise + margins)) or min(noise, default=0) < 0:
            return None
        tasks = problem.tasks
        if dependence.margins.formulas:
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

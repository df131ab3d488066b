"""How a lowered mission depends on its params, beyond the expressions of its `Problem`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stlc.ir.expr import Expr, evaluate, walk


class Constants:
    """Some numbers. Those that have a formula of params, by their index, can be evaluated again."""

    def __init__(self, numbers: list[float], formulas: dict[int, Expr]) -> None:
        self.numbers, self.formulas = numbers, formulas
        self._reads = [leaf for leaf in walk(formulas.values()) if leaf.kind == "param"]

    @classmethod
    def of(cls, exprs: Iterable[Expr]) -> Constants:
        exprs = list(exprs)
        numbers = [expr.data if expr.op == "const" else math.nan for expr in exprs]
        return cls(numbers, {index: expr for index, expr in enumerate(exprs) if expr.op != "const"})

    def at(self, param_values: Sequence[float]) -> list[float]:
        numbers = self.numbers.copy()
        if self.formulas:
            bindings = {leaf: param_values[leaf.data[1]] for leaf in self._reads}
            for index, number in zip(self.formulas, evaluate(self.formulas.values(), bindings)):
                numbers[index] = float(number)
        return numbers


@dataclass(frozen=True)
class Check:
    """A test that an array of finite constants passed, and must pass at other values of the params too."""

    constants: Constants
    shape: tuple[int, ...]
    test: Callable[[np.ndarray], bool]

    def holds(self, param_values: Sequence[float]) -> bool:
        numbers = np.reshape(self.constants.at(param_values), self.shape)
        return bool(np.isfinite(numbers).all()) and self.test(numbers)


@dataclass(frozen=True)
class Dependence:
    structural: set[Expr]  # the params that fix a size, an index, a window, a table or the like
    checks: list[Check]
    defaults: Mapping[str, Constants]  # each param as the file gives it
    initial: Constants
    noise: Constants
    margins: Constants  # the mission's, then each task's

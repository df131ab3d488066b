"""The front end's stages in order, and all that they learn about one file."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stlc.errors import Diagnostic, MissionError, Source, StlcError
from stlc.frontend import diagnostics
from stlc.frontend.comparisons import signal_types
from stlc.frontend.dependence import Dependence
from stlc.frontend.diagnostics import Mistake
from stlc.frontend.expressions import Evaluator
from stlc.frontend.files.folder import Folder
from stlc.frontend.names import Names
from stlc.frontend.parser import Parsed, parse
from stlc.frontend.resource_limits import MAX_DIAGNOSTICS, uncollected
from stlc.frontend.statements import Lowering
from stlc.frontend.values import Array, Context
from stlc.ir.problem import Problem


@dataclass(frozen=True)
class Analysis:
    parsed: Parsed
    names: Names
    evaluator: Evaluator
    problem: Problem  # lacks the statements that have errors
    dependence: Dependence
    errors: list[Diagnostic]


def compile_problem(source: Source, params: Mapping[str, Any] | None = None) -> Problem:
    """Check a mission and lower it, or raise a `MissionError` with every independent error.

    `params` replaces the values of params, with numbers, arrays or text such as "[1, pi / 2]".
    """
    return checked(analyse(source, params)).problem


def checked(analysis: Analysis) -> Analysis:
    if analysis.errors:
        raise MissionError(*analysis.errors)
    return analysis


@uncollected()
def analyse(source: Source, params: Mapping[str, Any] | None = None) -> Analysis:
    parsed = parse(source.text)
    names = Names(source, parsed.statements)
    overrides = {} if parsed.mistakes else _overrides(names, params or {})
    folder = Folder(source)
    lowering = Lowering(names, folder, overrides, Context({}))
    problem = lowering.lower(parsed.statements)
    types = signal_types(lowering.context, problem.signals)
    if not lowering.oversized and ("text" in types.values() or (types and lowering.context.equated)):
        # Any use of a signal can show its type, and that changes what earlier uses mean.
        lowering = Lowering(names, folder, overrides, Context(types))
        problem = lowering.lower(parsed.statements)
    signals = tuple(replace(signal, type=types.get(signal.offset, "number")) for signal in problem.signals)
    errors = _reported([*parsed.mistakes, *names.mistakes, *lowering.mistakes], source)
    problem = replace(problem, signals=signals)
    return Analysis(parsed, names, lowering.evaluator, problem, lowering.dependence(), errors)


def _reported(found: list[Mistake], source: Source) -> list[Diagnostic]:
    """In order and each once, with only the first size limit that is passed."""
    found = sorted(found, key=lambda mistake: mistake.span.start)
    oversized = next((mistake for mistake in found if mistake.code == "too-large"), None)
    found = [mistake for mistake in found if mistake.code != "too-large" or mistake is oversized]
    if len(found) > MAX_DIAGNOSTICS:
        found[MAX_DIAGNOSTICS:] = [diagnostics.too_many_errors(found[MAX_DIAGNOSTICS].span)]
    return list(dict.fromkeys(mistake.at(source) for mistake in found))


def _overrides(names: Names, params: Mapping[str, Any]) -> dict[str, Array]:
    declared = [name.word for name, statement in names.statements.items() if statement.kind == "param"]
    for name in params:
        if name not in declared:
            advice = diagnostics.suggest(str(name), declared) or f"it has {', '.join(declared) or 'none'}"
            raise StlcError(f"{names.source.path} has no param `{name}` ({advice})")
    return {name: constant(value, f"the param `{name}`") for name, value in params.items()}


def constant(value: Any, what: str) -> Array:
    """A number or an array, given as such or as text in the mission language."""
    if isinstance(value, str):
        analysis = analyse(Source(f"param value = {value}"))
        if not (analysis.errors or analysis.problem.ranges) and len(analysis.parsed.statements) == 1:
            return np.reshape(analysis.problem.param_values, analysis.problem.params[0].shape)
    else:
        with suppress(TypeError, ValueError, OverflowError):
            numbers = np.array(value, dtype=float)
            if not np.isnan(numbers).any():
                return numbers
    raise StlcError(f"{what} needs a number or an array such as [1, 2], not {str(value)[:60]!r}")

"""What expressions evaluate to, and the checks on it.

Every value is a NumPy array of objects, which gives broadcasting and indexing for free. An element is
an `Expr`, a `Formula`, a text or a map.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from stlc.errors import Span
from stlc.frontend import diagnostics
from stlc.frontend.dependence import Check, Constants
from stlc.frontend.diagnostics import Mistake, Shape
from stlc.frontend.resource_limits import MAX_AXES, MAX_NESTING, MAX_NODES
from stlc.frontend.syntax import Node, quote
from stlc.frontend.traits import Term, Trait, Traits
from stlc.ir.expr import ZERO, Expr, evaluate, walk
from stlc.ir.fields.outline import OccupancyMap
from stlc.ir.formula import FALSE, TRUE, And, Compare, Exact, Formula, Or

Array = np.ndarray


class Context:
    """What lowering has learnt so far."""

    def __init__(self, signal_types: Mapping[int, str]) -> None:
        self.signal_types = signal_types  # "text" or "boolean" by slot, if an earlier pass has found them
        self.used_as: dict[int, str] = {}  # the same, as the uses in this pass show
        self.equated: list[tuple[int, int]] = []  # signals that share a type
        self.bindings: dict[Expr, float] = {}  # of params
        self.structural: set[Expr] = set()  # the params whose values are built in
        self.checks: list[Check] = []
        self.uncertain: set[Expr] = set()  # the params that have a range, or follow one that has
        self.fields: dict[Hashable, Any] = {}  # what has been made of each table and polygon
        self.texts: dict[str, int] = {}
        self.traits = Traits()
        self.quote = cache(quote)
        self.notes: list[str] = []  # the loop indices and arguments in force
        self.nodes = 0
        self.in_cost = False  # in `minimize`, outside `integral` and `final`

    def spend(self, nodes: int, span: Span) -> None:
        """Count nodes before they are built."""
        self.nodes += nodes
        if self.nodes > MAX_NODES:
            raise diagnostics.too_many_nodes(span)

    def label(self, text: str, *details: str) -> str:
        notes = ", ".join([*self.notes[-8:], *details])
        return f"{text} ({notes})" if notes else text

    def is_text(self, element: Any) -> bool:
        slot = signal_of(element)
        return isinstance(element, str) if slot is None else self.signal_types.get(slot) == "text"

    def shallow(self, formula: Formula, span: Span) -> Formula:
        if self.traits.depth(formula) > MAX_NESTING:
            raise diagnostics.too_deep(span)
        return formula


@dataclass(slots=True)
class Value:
    """An evaluated expression, and where it was written. A conversion that fails points there."""

    array: Array
    node: Node
    span: Span
    context: Context

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def text(self) -> str:
        return self.context.quote(self.node)

    @property
    def traits(self) -> Trait:
        return self.context.traits.of(element for element in self.array.flat if isinstance(element, Term))

    @property
    def params(self) -> list[Expr]:
        """Those that its numbers read."""
        return [e for e in walk(e for e in self.array.flat if e.op != "const") if e.kind == "param"]

    @property
    def is_fixed(self) -> bool:
        """Whether its numbers are the same at every sample, and in every run."""
        uncertain = self.context.uncertain
        return not self.traits and (not uncertain or uncertain.isdisjoint(self.params))

    @property
    def has_formula(self) -> bool:
        return any(isinstance(element, Formula) for element in self.array.flat)

    def through(self, last: Value) -> Value:
        """The place of an operation that starts with this value and ends with that one."""
        return Value(self.array, self.node, Span(self.span.start, last.span.end), self.context)

    def wrong_shape(self, wanted: str) -> Mistake:
        return diagnostics.wrong_shape(self.span, wanted, self.shape)

    def forbid(self, unwanted: Trait, where: str) -> None:
        found = self.traits & unwanted
        if Trait.WHOLE_PLAN in found:
            raise diagnostics.whole_plan_not_allowed(self.span, where)
        if Trait.TEMPORAL in found:
            raise diagnostics.temporal_not_allowed(self.span, where)

    def numbers(self) -> Array:
        for element in self.array.flat:
            if not isinstance(element, Expr) or (self.context.signal_types and self.context.is_text(element)):
                raise self._wrong_type("a number", element)
        return self.array

    def number(self) -> Expr:
        if self.numbers().shape:
            raise self.wrong_shape("a single number")
        return self.array.item()

    def formulas(self) -> list[Formula]:
        return [self._as_formula(element) for element in self.array.flat]

    def formula(self) -> Formula:
        return self.context.shallow(join(And, self.formulas()), self.span)

    def _as_formula(self, element: Any) -> Formula:
        """A signal that stands as a formula is Boolean."""
        if isinstance(element, Formula):
            return element
        if (slot := signal_of(element)) is None or self.context.is_text(element):
            raise self._wrong_type("a formula", element)
        self.context.used_as.setdefault(slot, "boolean")
        return Exact(Compare(element, "!=", ZERO, self.context.label(self.text), self.span))

    def wrong_type(self, wanted: str) -> Mistake:
        return self._wrong_type(wanted, self.array.flat[0]) if self.array.size else self.wrong_shape(wanted)

    def _wrong_type(self, wanted: str, element: Any) -> Mistake:
        found = "text" if self.context.is_text(element) else type_of(element)
        return diagnostics.wrong_type(self.span, wanted, found)

    def constant(self, what: str, finite: bool = True) -> Array:
        """Its numbers, to be built into the mission. Other values of its params need another lowering."""
        numbers = self.nominal(what, finite)
        params = self.params
        if not self.context.uncertain.isdisjoint(params):
            raise diagnostics.not_certain(self.span, what)
        self.context.structural.update(params)
        return numbers

    def nominal(self, what: str, finite: bool = True) -> Array:
        """Its numbers at the params' present values. It may depend on nothing else."""
        elements = list(self.numbers().flat)
        if all(element.op == "const" for element in elements):
            numbers = np.array([element.data for element in elements])
        elif self.traits:
            raise diagnostics.not_constant(self.span, what)
        else:
            numbers = np.array(evaluate(elements, self.context.bindings), dtype=float)
        if np.isnan(numbers).any() or (finite and np.isinf(numbers).any()):
            raise diagnostics.bad_value(self.span, what, "finite" if finite else "a number, not NaN")
        return numbers.reshape(self.shape)

    def passes(self, test: Callable[[Array], bool], what: str) -> bool:
        """Whether its nominal numbers pass a test, which new values of its params will be put to as well."""
        numbers, constants = self.nominal(what), Constants.of(self.array.flat)
        if constants.formulas:
            self.context.checks.append(Check(constants, self.shape, test))
        return test(numbers)

    def scalar(self, what: str, finite: bool = True) -> float:
        number = self.number()
        if number.op == "const" and math.isfinite(number.data):
            return number.data
        return float(self.constant(what, finite))

    def whole(self, what: str) -> int:
        return whole(self.scalar(what), self.span, what)

    def spend(self, nodes: int) -> None:
        self.context.spend(nodes, self.span)

    def broadcast(self, *arrays: Array) -> Shape:
        """The shape that the arrays share, whose elements are paid for here."""
        shape = arrays[0].shape
        for array in arrays[1:]:
            try:
                shape = shape if array.shape == shape else np.broadcast_shapes(shape, array.shape)
            except ValueError:
                raise diagnostics.shapes_differ(self.span, shape, array.shape) from None
        self.spend(math.prod(shape) if shape else 0)
        return shape

    def each(self, function: Callable[..., Any], *arrays: Array) -> Array:
        """A function of elements, applied with broadcasting."""
        if not any(map(np.ndim, arrays)):
            return boxed(function(*[array.item() for array in arrays]))
        self.broadcast(*arrays)
        with np.errstate(all="ignore"):
            return np.frompyfunc(function, len(arrays), 1)(*arrays)


def boxed(element: Any) -> Array:
    return np.asarray(element, object)


def type_of(element: Any) -> str:
    return {Expr: "a number", str: "text", OccupancyMap: "a map"}.get(type(element), "a formula")


def signal_of(element: Any) -> int | None:
    """The slot of a signal, or of the signal under `prev`, `delay` or `initial`; None for anything else."""
    while isinstance(element, Expr) and element.op in ("prev", "delay", "initial"):
        element = element.args[0]
    return element.data[1] if isinstance(element, Expr) and element.kind == "signal" else None


def join(kind: type[And | Or], parts: Iterable[Formula]) -> Formula:
    """One flat `And` or `Or`."""
    parts = list(parts)
    if len(parts) == 1 and not isinstance(parts[0], kind):
        return parts[0]
    nested = [part.parts if isinstance(part, kind) else [part] for part in dict.fromkeys(parts)]
    flat = tuple(dict.fromkeys(chain.from_iterable(nested))) or (TRUE if kind is And else FALSE,)
    return flat[0] if len(flat) == 1 else kind(flat)


def stack(rows: Sequence[Value]) -> Array:
    shape = rows[0].shape if rows else ()
    for row in rows:
        if row.shape != shape:
            raise diagnostics.shapes_differ(row.span, row.shape, shape)
        if len(shape) >= MAX_AXES:
            raise diagnostics.too_many_axes(row.span)
        row.spend(row.array.size if shape else 0)
    return np.stack([row.array for row in rows]) if shape else boxed([row.array.item() for row in rows])


def shape_of(sizes: Sequence[Value], least: int) -> Shape:
    shape = tuple(size.whole("a size") for size in sizes)
    for axes, (size, length) in enumerate(zip(sizes, shape), 1):
        if length < least:
            raise diagnostics.bad_value(size.span, "a size", f"at least {least}")
        if max(length, math.prod(shape[:axes])) > MAX_NODES:
            raise diagnostics.too_many_nodes(size.span)
        if axes > MAX_AXES:
            raise diagnostics.too_many_axes(size.span)
    return shape


def whole(number: float, span: Span, what: str) -> int:
    if abs(number - round(number)) > 1e-9 * max(1, abs(number)):
        raise diagnostics.not_whole(span, what, number)
    return round(number)

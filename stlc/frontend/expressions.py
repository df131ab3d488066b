"""Evaluates syntax to arrays of expressions and formulas, with loops and functions unrolled."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from stlc.errors import Span
from stlc.frontend import diagnostics, requirement_words  # noqa: F401  (it adds to FUNCTIONS)
from stlc.frontend.comparisons import link, membership
from stlc.frontend.diagnostics import AlreadyReported, Mistake
from stlc.frontend.functions import FUNCTIONS, matrix_product, pointwise, range_of
from stlc.frontend.names import Names
from stlc.frontend.resource_limits import MAX_NESTING, MAX_NODES
from stlc.frontend.syntax import Node, number_value, string_value, ungrouped
from stlc.frontend.traits import Trait
from stlc.frontend.values import Array, Context, Value, boxed, join, stack
from stlc.ir.expr import TIME, const
from stlc.ir.formula import FALSE, TRUE, Always, And, Eventually, Formula, Implies, Not, Or, Until, Window

_KEYWORDS = {"t": TIME, "pi": const(math.pi), "inf": const(math.inf), "true": TRUE, "false": FALSE}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}


@dataclass(frozen=True, slots=True)
class Bound:
    """What a declared name stands for."""

    array: Array
    weight: int = 0  # the nodes that one element expands to, which every use pays again


class Evaluator:
    def __init__(self, names: Names, context: Context) -> None:
        self.names, self.context = names, context
        self.bound: dict[Node, Bound] = {}  # by declaration: with no recursion, one binding each is enough
        self.windows: dict[Span, float] = {}  # the narrowest width that each window has had
        self.operands: dict[Node, Formula] = {}
        self._number = cache(lambda text: boxed(const(number_value(text))))
        self._repeated = 0  # nodes counted for uses of names, which took no work
        self._depth = 0

    def value(self, node: Node) -> Value:
        self.context.spend(1, node.span)
        if self._depth > MAX_NESTING + 1:
            raise diagnostics.too_deep(node.span)
        self._depth += 1
        try:
            return Value(boxed(self._evaluate(ungrouped(node))), node, node.span, self.context)
        finally:
            self._depth -= 1

    def formula(self, node: Node) -> Formula:
        self.operands[node] = self.value(node).formula()
        return self.operands[node]

    def weighed(self, node: Node) -> Bound:
        before = self.context.nodes
        array = self.value(node).array
        return Bound(array, (self.context.nodes - before - 1) // max(1, array.size))

    def define(self, node: Node) -> Bound:
        """A `let` or a predicate. What it takes from other names counts where it is used, not here too."""
        before = self._repeated
        bound = self.weighed(node)
        self.context.nodes -= self._repeated - before
        return bound

    def placed(self, node: Node, result: Any = None) -> Value:
        return Value(boxed(result), node, node.span, self.context)

    def _evaluate(self, node: Node) -> Any:
        parts = node.parts
        match node.kind:
            case "number":
                return self._number(node.word)
            case "keyword":
                return _KEYWORDS[node.word]
            case "string":
                return string_value(node)
            case "name":
                return self._name(node)
            case "array":
                return stack([self.value(part) for part in parts])
            case "comprehension":
                return stack(self._generate(parts[0]))
            case "indexed":
                return self._index(node)
            case "call":
                return self._call(node)
            case "signed":
                operand = self.value(parts[0])
                return pointwise("neg", operand, operand) if node.word == "-" else operand.numbers()
            case "sum" | "product" | "power":
                return self._arithmetic(node)
            case "comparison":
                sides = [self.value(part) for part in parts]
                return join(And, map(link, sides, node.words, sides[1:]))
            case "membership":
                options = [self.value(part) for part in parts[1].parts]
                inside = membership(self.value(parts[0]), options)
                return Not(inside) if node.word == "not" else inside
        return self.context.shallow(self._logic(node), node.span)

    def _logic(self, node: Node) -> Formula:
        operands = [self.formula(part) for part in node.parts if part.kind != "window"]
        match node.kind:
            case "negation":
                return Not(operands[0])
            case "conjunction":
                return join(And, operands)
            case "disjunction":
                return join(Or, operands)
            case "implication":
                trigger = node.parts[0]
                text = self.context.label(self.context.quote(ungrouped(trigger)))
                return Implies(operands[0], operands[1], text, trigger.span)
            case "equivalence":
                left, right = operands
                return And((Or((Not(left), right)), Or((left, Not(right)))))
            case "until":
                return Until(self._window(node), operands[0], operands[1], node.span)
        kind = Always if node.word in ("always", "historically") else Eventually
        return kind(self._window(node), operands[0], node.span)

    def _window(self, operator: Node) -> Window:
        past = operator.word in ("historically", "once", "since")
        if (window := operator.part("window")) is None:
            return Window(past=past)
        start, end = (self.value(part).scalar("a window", finite=False) for part in window.parts)
        if math.isclose(start, end, rel_tol=1e-14):
            end = start
        if not 0 <= start <= end or start == math.inf:
            raise diagnostics.bad_window(window.span, start, end)
        if start < end:
            self.windows[window.span] = min(end - start, self.windows.get(window.span, math.inf))
        return Window(start, end, past)

    def binding(self, name: Node) -> Bound:
        """What a use of a name refers to."""
        if (bound := self.bound.get(self.names.targets[name])) is None:
            raise AlreadyReported
        return bound

    def _name(self, node: Node) -> Array:
        bound = self.binding(node)
        self.context.spend(bound.weight, node.span)
        self._repeated += bound.weight
        # A cost reads `rho` at time 0, which a `let` did not know when it was evaluated.
        if (
            self.context.in_cost
            and (statement := self.names.statements.get(self.names.targets[node])) in self.names.reading_rho
            and statement
            and statement.kind == "let"
            and self.placed(node, bound.array).traits & Trait.VARYING
        ):
            return self.value(statement.parts[-1]).array
        return bound.array

    def _arithmetic(self, node: Node) -> Array:
        left = self.value(node.parts[0])
        for operator, part in zip(node.words, node.parts[1:]):
            right = self.value(part)
            lower = matrix_product if operator == "@" else partial(pointwise, _ARITHMETIC[operator])
            result = left.through(right)
            result.array = boxed(lower(result, left, right))
            left = result
        return left.array

    def _index(self, node: Node) -> Any:
        base, *subscripts = node.parts
        array = self.value(base).array
        if len(subscripts) > array.ndim:
            last = subscripts[-1]
            if last.kind != "slice" and Trait.TIME in self.context.traits.of(self.value(last).numbers().flat):
                raise diagnostics.indexed_by_time(node.span, self.context.quote(base))
            raise diagnostics.too_many_indices(node.span, array.shape)
        return array[tuple([self._subscript(node, *each) for each in zip(subscripts, array.shape)])]

    def _subscript(self, indexed: Node, node: Node, length: int) -> int | slice:
        if node.kind == "number" and len(node.word) < 9 and node.word.isdigit() and int(node.word) < length:
            return int(node.word)  # as in `box[2]`, which is most of a large scene

        def position(part: Node, last: int) -> int:
            value = self.value(part)
            number = value.number()
            if number.op != "const" and self.context.traits.of([number]) == Trait.TIME:
                raise diagnostics.indexed_by_time(indexed.span, self.context.quote(indexed.parts[0]))
            index = value.whole("an index")
            if not 0 <= index <= last:
                raise diagnostics.out_of_range(part.span, index, length)
            return index

        if node.kind != "slice":
            return position(node, length - 1)
        first, last = node.items[0], node.items[-1]
        start = position(first, length) if isinstance(first, Node) else 0
        stop = position(last, length) if isinstance(last, Node) else length
        if stop < start:
            raise diagnostics.bad_value(node.span, "the end of a slice", "at least its start")
        return slice(start, stop)

    def _call(self, node: Node) -> Any:
        name, *arguments = node.parts
        if name in self.names.targets:
            return self._expand(name, arguments)
        function, in_cost = FUNCTIONS[name.word], self.context.in_cost
        self.context.in_cost &= not function.over_samples
        values = [self._generate(a) if a.kind == "generator" else self.value(a) for a in arguments]
        self.context.in_cost = in_cost
        return function.lower(self.placed(node), *values)

    def _expand(self, use: Node, arguments: Sequence[Node]) -> Array:
        self.binding(use)  # stops here if the definition has an error
        name, parameters, body = self.names.statements[self.names.targets[use]].parts
        if self.context.nodes + self.names.sizes[name] > MAX_NODES:
            raise diagnostics.too_many_nodes(body.span)
        self.bound.update(zip(parameters.parts, [self.weighed(argument) for argument in arguments]))
        pairs = [(p.word, self.context.quote(a, 60)) for p, a in zip(parameters.parts, arguments)]
        return self._noting([f"{word} = {text}" for word, text in pairs if word != text], body).array

    def _noting(self, notes: list[str], node: Node) -> Value:
        """Evaluate a body, telling its comparisons and its mistakes which turn or call this is."""
        outer = self.context.notes
        self.context.notes = outer + notes
        try:
            return self.value(node)
        except Mistake as mistake:
            if self.context.notes and not mistake.noted and mistake.code != "too-large":
                mistake.message, mistake.noted = self.context.label(mistake.message), True
            raise
        finally:
            self.context.notes = outer

    def _generate(self, generator: Node) -> list[Value]:
        body, *loops = generator.parts
        if len(loops) > MAX_NESTING:
            raise diagnostics.too_deep(loops[MAX_NESTING].span)
        # A stack of running loops, since Python's own would not hold loops inside deep nesting.
        results, running, notes = [], [self._turns(loops[0])], [""] * len(loops)
        while running:
            note = next(running[-1], None)
            if note is None:
                running.pop()
                continue
            notes[len(running) - 1] = note
            if len(running) < len(loops):
                running.append(self._turns(loops[len(running)]))
            else:
                results.append(self._noting(notes, body))
        return results

    def _turns(self, loop: Node) -> Iterator[str]:
        """Bind the loop's name to each row in turn, and say which row it is."""
        name, over = loop.parts
        context, weight = self.context, 0
        rows: Any
        if over.kind == "call" and over.parts[0].word == "range" and over.parts[0] not in self.names.targets:
            rows = range_of(*map(self.value, over.parts[1:]))
        else:
            bound = self.weighed(over)
            rows, weight = bound.array, bound.weight
            if not rows.shape:
                raise diagnostics.wrong_shape(over.span, "a `range` or an array", ())
        cheapest = MAX_NODES
        for index, row in enumerate(rows):
            before = context.nodes
            counted = isinstance(rows, range)
            self.bound[name] = Bound(boxed(const(row) if counted else row), weight)
            yield f"{name.word} = {row if counted else f'{context.quote(over, 60)}[{index}]'}"
            cheapest = min(cheapest, context.nodes - before)
            if context.nodes + cheapest * (len(rows) - index - 1) > MAX_NODES:  # refuse before doing the work
                raise diagnostics.too_many_nodes(loop.span)

"""Lowers statements, in order, to the parts of a `Problem`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stlc.errors import Span, StlcError
from stlc.frontend import diagnostics, settings
from stlc.frontend.dependence import Constants, Dependence
from stlc.frontend.diagnostics import AlreadyReported, Mistake, Shape
from stlc.frontend.expressions import Bound, Evaluator
from stlc.frontend.files.arrays import read_array
from stlc.frontend.files.folder import BadFile, Folder
from stlc.frontend.files.maps import read_map
from stlc.frontend.names import Names
from stlc.frontend.resource_limits import MAX_STEPS
from stlc.frontend.syntax import Node, quote, span_of, string_value, task_name
from stlc.frontend.traits import Trait
from stlc.frontend.values import Array, Context, boxed, join, shape_of, whole
from stlc.ir.expr import ZERO, Expr, var, walk
from stlc.ir.formula import Always, And, Compare, Formula, Named, Or, Window, comparisons, conjuncts
from stlc.ir.problem import Funnel, Limit, Problem, Settings, Signal, Task, Variable


@contextmanager
def _opening(name: Node) -> Iterator[str]:
    """Gives a file's path, and reports what is wrong with the file at that place in the mission."""
    try:
        yield string_value(name)
    except BadFile as bad:
        raise diagnostics.bad_file(
            name.span, string_value(name), bad.complaint, bad.advice, bad.too_large
        ) from None


class Lowering:
    """Each kind of statement has the method of its name."""

    def __init__(
        self, names: Names, folder: Folder, overrides: Mapping[str, Array], context: Context
    ) -> None:
        self.names, self.folder, self.overrides, self.context = names, folder, overrides, context
        self.evaluator = Evaluator(names, context)
        self.value = self.evaluator.value
        self.mistakes: list[Mistake] = []
        self.oversized = False  # past a size limit, nothing more is lowered
        self._fields: dict[str, Any] = {}  # of the problem, from one-off statements
        self._lists: dict[str, Any] = defaultdict(list)  # its fields that each statement adds to
        self._tables: dict[str, dict[str, Any]] = defaultdict(dict)  # by kind of statement, then by name
        self._derived: dict[int, Expr] = {}
        self._ranges: dict[int, tuple[float, float]] = {}
        self._task_names = {statement: name for name, statement in names.tasks.items()}
        self._delays: list[tuple[float, Span]] = []  # in equations
        self._equation_kind = ""  # "rate" or "update", as the first equation is

    def lower(self, statements: Sequence[Node]) -> Problem:
        """The problem, which is whole only if there are no mistakes."""
        for statement in statements:
            self._attempt(lambda node: getattr(self, node.kind)(node), statement)
        self._check_equations(statements)
        self._check_windows()
        return self._problem()

    def _attempt(self, lower: Callable[[Node], None], node: Node) -> None:
        if node in self.names.faulty or self.oversized:
            return
        self.context.in_cost = False
        try:
            lower(node)
        except Mistake as mistake:
            self.mistakes.append(mistake)
            self.oversized = mistake.code == "too-large"
        except AlreadyReported:
            pass

    def _declare(self, statement: Node, shape: Shape, kind: type = Variable, **details: Any) -> list[Expr]:
        name, declared = statement.parts[0], self._lists[f"{statement.kind}s"]
        variable = kind(name.word, shape, declared[-1].slots.stop if declared else 0, name.span, **details)
        self.context.spend(variable.size, statement.span)
        declared.append(variable)
        elements = [var(statement.kind, slot) for slot in range(variable.offset, variable.slots.stop)]
        self.evaluator.bound[name] = Bound(boxed(elements).reshape(shape))
        return elements

    def _shape(self, statement: Node) -> Shape:
        sizes = statement.part("shape")
        return shape_of(list(map(self.value, sizes.parts)), least=1) if sizes else ()

    def _fitted(self, name: Node, array: Array, span: Span) -> Array:
        """An array spread over the elements of a state, or of the param that `name` declares."""
        shape = (self.evaluator.bound.get(name) or self.evaluator.binding(name)).array.shape
        try:
            return np.broadcast_to(array, shape).ravel()
        except ValueError:
            wanted = f"{diagnostics.describe(shape)}, like `{name.word}`"
            raise diagnostics.wrong_shape(span, wanted, array.shape) from None

    def mission(self, statement: Node) -> None:
        self._fields["title"] = string_value(statement.parts[0])

    def horizon(self, statement: Node) -> None:
        nodes = dict(zip(("the horizon", "the step"), statement.parts))
        length, step = (self.value(node).scalar(what) for what, node in nodes.items())
        for (what, node), number in zip(nodes.items(), (length, step)):
            if number <= 0:
                raise diagnostics.bad_value(node.span, what, "above 0")
        span = span_of(*nodes.values())
        if length / step > MAX_STEPS + 0.5:
            raise diagnostics.too_many_steps(span, length / step)
        if (steps := whole(length / step, span, "the horizon over the step")) == 0:
            raise diagnostics.bad_value(span, "the horizon", "at least one step")
        self._fields.update(steps=steps, dt=step, horizon_span=statement.span)
        for name in statement.parts[2:]:
            self._fields["integrator"] = settings.choice(name, "an integrator", ("rk4", "euler"))

    def param(self, statement: Node) -> None:
        name, node = statement.parts[:2]
        if node.kind == "membership":
            raise diagnostics.bad_value(node.parts[1].span, "a range", "[low, high]")
        if "from" in statement.words:
            with _opening(node) as path:
                default = read_array(path, self.folder.read(path))
            formulas = {}
        else:
            value = self.value(node)
            default = value.nominal("a param", finite=False)
            formulas = {index: expr for index, expr in enumerate(value.array.flat) if expr.op != "const"}
        numbers = self.overrides.get(name.word, default)
        if numbers.shape != default.shape:
            wanted, found = diagnostics.describe(default.shape), diagnostics.describe(numbers.shape)
            raise StlcError(f"the param `{name.word}` is {wanted}, and cannot be set to {found}")
        elements = self._declare(statement, numbers.shape)
        self.context.bindings.update(zip(elements, numbers.ravel().tolist()))
        self._tables["default"][name.word] = Constants(default.ravel().tolist(), formulas)

        if bounds := statement.part("bounds"):
            if formulas:
                value.constant("an uncertain param's nominal value")
            self._range(name, bounds, default, elements)
        elif formulas:
            if not value.is_fixed:
                self.context.uncertain.update(elements)
            if np.array_equal(numbers, default):
                self._derived |= {elements[index].data[1]: expr for index, expr in formulas.items()}

    def _range(self, name: Node, bounds: Node, nominal: Array, elements: list[Expr]) -> None:
        low, high = (
            self._fitted(name, self.value(end).constant("a range"), end.span) for end in bounds.parts
        )
        if not ((low <= nominal.ravel()) & (nominal.ravel() <= high)).all():
            advice = "write the lowest values and then the highest"
            wanted = f"[low, high], with the value of `{name.word}` between them"
            raise diagnostics.bad_value(bounds.span, "a range", wanted, advice if nominal.shape else None)
        self.context.uncertain.update(elements)
        self._ranges |= {leaf.data[1]: ends for leaf, ends in zip(elements, zip(low.tolist(), high.tolist()))}

    def map(self, statement: Node) -> None:
        name, node = statement.parts
        with _opening(node) as path:
            self.evaluator.bound[name] = Bound(boxed(read_map(path, self.folder)))

    def state(self, statement: Node) -> None:
        value = self.value(statement.parts[1])
        numbers = value.nominal("an initial value")
        if not numbers.size:
            raise value.wrong_shape("at least one number")
        self._declare(statement, numbers.shape)
        self._lists["initial"] += numbers.ravel().tolist()
        self._lists["start"] += value.array.flat

    def input(self, statement: Node) -> None:
        elements = self._declare(statement, self._shape(statement))
        if choices := statement.part("choices"):
            self._choices(self._lists["inputs"][-1], elements, choices)

    def _choices(self, variable: Variable, elements: list[Expr], choices: Node) -> None:
        """The limit `u == a or u == b or …`, for each element."""
        values = [self.value(part) for part in choices.parts]
        for value in values:
            value.passes(lambda _: True, "a setting")  # it must be finite
        options = {value.number(): value for value in values}
        self.context.spend(len(elements) * len(options), choices.span)
        parts = [
            join(
                Or,
                (
                    Compare(u, "==", to, f"{label} == {value.text}", value.span)
                    for to, value in options.items()
                ),
            )
            for u, label in zip(elements, variable.labels)
        ]
        text = f"{variable.name} in {quote(choices)}"
        self._lists["limits"].append(Limit(join(And, parts), False, text, choices.span))

    def signal(self, statement: Node) -> None:
        column = statement.part("string")
        details = {"column": column and string_value(column), "hold": "hold" in statement.words}
        self._declare(statement, self._shape(statement), Signal, **details)

    def let(self, statement: Node) -> None:
        is_function = statement.part("parameters")
        bound = Bound(boxed(None)) if is_function else self.evaluator.define(statement.parts[-1])
        self.evaluator.bound[statement.parts[0]] = bound

    def predicate(self, statement: Node) -> None:
        name, node = statement.parts
        bound = self.evaluator.define(node)
        value = self.evaluator.placed(node, bound.array)
        predicate = Named(name.word, value.formula(), name.span)
        value.forbid(Trait.TEMPORAL | Trait.WHOLE_PLAN, "a predicate")
        self._lists["predicates"].append(predicate)
        self.evaluator.bound[name] = Bound(boxed(predicate), bound.weight)

    def task(self, statement: Node) -> None:
        value = self.value(statement.parts[-1])
        self._lists["tasks"].append(Task(self._task_names[statement], value.formula(), span=statement.span))

    def margin(self, statement: Node) -> None:
        *name, node = statement.parts
        value = self.value(node)
        margin = value.number()
        value.nominal("a margin")
        self._tables["margin"][task_name(name[0]) if name else ""] = margin

    def limit(self, statement: Node) -> None:
        node, traits_of = statement.parts[0], self.context.traits.of
        groups: dict[bool, list[Formula]] = {}
        for part in conjuncts(self.value(node).formula()):
            while isinstance(part, Always) and part.window == Window():  # a limit holds always anyway
                part = part.body
            traits = traits_of([part])
            if Trait.WHOLE_PLAN in traits and traits & Trait.VARYING:
                span = next((c.span for c in comparisons(part) if traits_of([c]) & Trait.VARYING), node.span)
                raise diagnostics.varies_over_plan(span, "a limit with `integral` or `final`")
            groups.setdefault(Trait.WHOLE_PLAN in traits, []).append(part)
        for whole_plan, parts in groups.items():
            formula = join(And, parts)
            texts = [quote(node)] if len(groups) == 1 else [c.text for c in comparisons(formula)]
            self._lists["limits"].append(Limit(formula, whole_plan, " and ".join(texts), node.span))

    def minimize(self, statement: Node) -> None:
        node = statement.parts[0]
        self.context.in_cost = True
        value = self.value(node)
        cost = value.number()
        if value.traits & Trait.VARYING:
            terms = map(self.value, node.parts) if node.kind == "sum" else [value]
            varying = next(term for term in terms if term.traits & Trait.VARYING)
            raise diagnostics.varies_over_plan(varying.span, "the cost")
        self._fields["cost"] = cost

    def dynamics(self, statement: Node) -> None:
        for equation in statement.parts:
            self._attempt(partial(self._equation, statement.kind), equation)

    plant = dynamics

    def _equation(self, block: str, equation: Node) -> None:
        name, node = equation.parts
        self._equation_kind = self._equation_kind or equation.kind
        if equation.kind != self._equation_kind:
            raise diagnostics.mixed_time(span_of(equation, name))
        value = self.value(node)
        array = value.numbers()
        value.forbid(Trait.TEMPORAL | Trait.WHOLE_PLAN, f"`{block}`")
        self._delays += [(expr.data.width, node.span) for expr in walk(array.flat) if expr.op == "delay"]
        self._tables[block][name.word] = self._fitted(name, array, node.span)

    def noise(self, statement: Node) -> None:
        name, node = statement.parts
        value = self.value(node)
        if (value.nominal("noise") < 0).any():
            raise diagnostics.bad_value(node.span, "noise", "at least 0")
        self._tables["noise"][name.word] = self._fitted(name, value.array, node.span)

    def funnel(self, statement: Node) -> None:
        name, *sides = statement.parts
        bounds: dict[str, Expr] = {}
        for key, node in (side.parts for side in sides):
            side = settings.choice(key, "a bound of a funnel", ("lower", "upper"))
            value = self.value(node)
            bounds[side] = value.number()
            if value.traits & ~Trait.TIME:
                raise diagnostics.funnel_not_of_time(node.span)
        self._tables["funnel"][name.word] = Funnel(**bounds, span=statement.span)

    def solver(self, statement: Node) -> None:
        for setting in statement.parts:
            self._attempt(self._setting, setting)

    def _setting(self, setting: Node) -> None:
        key, node = setting.parts
        self._tables["solver"][key.word] = settings.setting(key, node, self.value)

    def _check_equations(self, statements: Sequence[Node]) -> None:
        subjects = [equation.parts[0] for s in statements if s.kind == "dynamics" for equation in s.parts]
        doubtful = any(s.kind == "broken" and {"dynamics", "'", "next"} & set(s.words) for s in statements)
        if not doubtful and all(subject in self.names.targets for subject in subjects):
            given = {subject.word for subject in subjects}
            missing = [state for state in self._lists["states"] if state.name not in given]
            self.mistakes += [diagnostics.missing_equation(state.span, state.name) for state in missing]

    def _check_windows(self) -> None:
        step = self._fields.get("dt", 0) if self._lists["states"] else 0
        for span, width in self.evaluator.windows.items():
            if width < step and not math.isclose(width, step, rel_tol=1e-6):
                self.mistakes.append(diagnostics.narrow_window(span, width, step))
        for delay, span in self._delays if step else []:
            if delay < math.inf and not math.isclose(delay / step, round(delay / step), rel_tol=1e-9):
                self.mistakes.append(diagnostics.not_whole(span, "a delay over the step", delay / step))

    def _by_state(self, rows: Mapping[str, Array]) -> tuple[Expr, ...]:
        return tuple(x for state in self._lists["states"] for x in rows.get(state.name, [ZERO] * state.size))

    def dependence(self) -> Dependence:
        tables = self._tables
        usual = tables["margin"].get("", ZERO)
        margins = [usual, *(tables["margin"].get(task.name, usual) for task in self._lists["tasks"])]
        noise = self._by_state(tables["noise"])
        initial = Constants.of(self._lists["start"])
        structural, checks = self.context.structural, self.context.checks
        return Dependence(
            structural, checks, tables["default"], initial, Constants.of(noise), Constants.of(margins)
        )

    def _problem(self) -> Problem:
        fields, lists, tables = self._fields, self._lists, self._tables
        dependence = self.dependence()
        param_values = tuple(self.context.bindings.values())
        margin, *margins = dependence.margins.at(param_values)
        lists["tasks"] = [replace(task, margin=own) for task, own in zip(lists["tasks"], margins)]
        fields |= {name: tuple(items) for name, items in lists.items()}
        if self._equation_kind == "update":
            fields["integrator"] = "discrete"
        return Problem(
            source=self.folder.source,
            param_values=param_values,
            ranges=self._ranges,
            derived=self._derived,
            texts=tuple(self.context.texts),
            dynamics=self._by_state(tables["dynamics"]),
            plant=self._by_state(tables["dynamics"] | tables["plant"]) if tables["plant"] else None,
            noise=tuple(dependence.noise.at(param_values)),
            margin=margin,
            funnels=tables["funnel"],
            settings=Settings(**tables["solver"]),
            **fields,
        )

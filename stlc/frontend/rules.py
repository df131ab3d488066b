"""The warnings. Each rule is one function, named as its code, that yields what it finds."""

import math
from collections.abc import Callable, Iterator

from stlc.errors import Span
from stlc.frontend.analysis import Analysis
from stlc.frontend.bounds import Bounds
from stlc.frontend.syntax import ungrouped
from stlc.frontend.traits import Trait
from stlc.ir import semantics
from stlc.ir.expr import TIME, Expr, kinds, walk
from stlc.ir.formula import (
    Always,
    And,
    Compare,
    Eventually,
    Exact,
    Formula,
    Implies,
    Release,
    Temporal,
    Window,
    children,
    comparisons,
    conjuncts,
    normal_form,
    subformulas,
)

Findings = Iterator[tuple[Span, str, str]]  # the place, the message and the fix
_ONLY_FIRST = "checked at the first sample only"


class Subject:
    """A mission with no errors, and what several rules need to know of it."""

    def __init__(self, analysis: Analysis) -> None:
        self.names, self.evaluator = analysis.names, analysis.evaluator
        self.problem = problem = analysis.problem
        self.tasks = [(task, normal_form(task.formula)) for task in problem.tasks]
        self.end = problem.steps * problem.dt or math.inf
        self.anywhere = Bounds(problem.bindings)
        start = dict(zip(problem.x, problem.initial)) | {TIME: 0.0}
        self.at_start = Bounds(problem.bindings | start, self.anywhere)
        funnels = {
            statement.parts[0] for statement in analysis.parsed.statements if statement.kind == "funnel"
        }
        used = {target for use, target in self.names.targets.items() if use not in funnels}
        self.unused = [name for name in self.names.statements if name not in used]

    def is_temporal(self, formula: Formula) -> bool:
        """Whether it has a temporal operator, or speaks only of the whole plan."""
        traits = self.evaluator.context.traits.of([formula])
        return Trait.TEMPORAL in traits or (Trait.WHOLE_PLAN in traits and not traits & Trait.VARYING)


RULES: dict[str, Callable[[Subject], Findings]] = {}


def rule(check: Callable[[Subject], Findings]) -> Callable[[Subject], Findings]:
    RULES[check.__name__.replace("_", "-")] = check
    return check


@rule
def no_temporal_operator(mission: Subject) -> Findings:
    for task in mission.problem.tasks:
        if not mission.is_temporal(task.formula):
            message = f"`{task.name}` has no temporal operator, so it is {_ONLY_FIRST}"
            yield task.span, message, "add `always` or `eventually`"


@rule
def operator_scope(mission: Subject) -> Findings:
    for task in mission.problem.tasks:
        node = ungrouped(mission.names.tasks[task.name].parts[-1])
        if node.kind not in ("conjunction", "disjunction", "implication", "equivalence"):
            continue
        for first, second in zip(node.parts, node.parts[1:]):
            if first.kind != "temporal":
                continue
            rest = mission.evaluator.operands[second]
            response = node.kind == "implication" and first.word == "always" and isinstance(rest, Eventually)
            if response or not mission.is_temporal(rest):
                message = f"`{first.word}` stops at `{node.word}`, so this is {_ONLY_FIRST}"
                yield second.span, message, f"show how far `{first.word}` reaches with round brackets"


@rule
def window_past_horizon(mission: Subject) -> Findings:
    for _, root in mission.tasks:
        latest = {root: 0.0}  # the latest time at which the task cannot do without each subformula
        for formula in reversed(subformulas(root)):
            now = latest[formula]
            if isinstance(formula, Temporal) and not (window := formula.window).past:
                reach = now + (window.end if window.end < math.inf else window.start)
                if mission.end < reach < math.inf and not math.isclose(reach, mission.end):
                    message = f"this window reaches t = {reach:g}, past the horizon of {mission.end:g}"
                    yield formula.span, message, "shorten the window, or lengthen the horizon"
                    now = math.inf  # one warning is enough for what lies inside
                else:
                    now = reach if isinstance(formula, Always | Release) else now + window.start
            for child in children(formula):
                latest[child] = max(now, latest.get(child, 0.0))


@rule
def unreachable_margin(mission: Subject) -> Findings:
    for task, formula in mission.tasks:
        ceiling = mission.anywhere.ceiling(formula)
        if ceiling.misses(task.margin):
            span, text = ceiling.blamed
            if ceiling.value < 0:
                yield span, f"{text} can never hold, and `{task.name}` needs it", "check its numbers"
            else:
                message = f"{text} has a robustness of at most {ceiling}"
                message += f", and `{task.name}` needs a margin of {task.margin:g}"
                yield span, message, "lower the margin, or widen the region"


@rule
def inexact_guard(mission: Subject) -> Findings:
    formulas = subformulas(*(task.formula for task in mission.problem.tasks))
    stack, seen = [formula.left for formula in formulas if isinstance(formula, Implies)], set()
    while stack:
        formula = stack.pop()
        if formula not in seen and not isinstance(formula, Exact):
            seen.add(formula)
            stack += children(formula)
            if isinstance(formula, Compare) and formula.relation == "==":
                message = "`==` has a robustness of 0 where it holds, which hides that of what it guards"
                yield formula.span, message, "put it inside `exact(…)`"


@rule
def last_sample_suffices(mission: Subject) -> Findings:
    problem = mission.problem
    if "time_to" in kinds(
        *filter(None, [problem.cost]), *(each.value for each in comparisons(*problem.formulas))
    ):
        return

    def reaches_end(formula: Formula, kind: type[Always | Eventually]) -> bool:
        if not isinstance(formula, kind) or formula.window.past:
            return False
        return formula.window.end >= mission.end or math.isclose(formula.window.end, mission.end)

    for formula in subformulas(*(formula for _, formula in mission.tasks)):
        match formula:
            case Always(Window(past=False), body, span):
                if any(reaches_end(part, Eventually) for part in conjuncts(body)):
                    message = "the last sample alone satisfies this patrol"
                    yield span, message, "give `eventually` a window: the longest time between visits"
            case Eventually(_, body, span) if reaches_end(formula, Eventually):
                if all(isinstance(part, Always) and part.window == Window() for part in conjuncts(body)):
                    message = "the last sample alone satisfies this reach-and-stay"
                    yield span, message, "give `eventually` an earlier deadline, or `always` a window"


@rule
def bad_start(mission: Subject) -> Findings:
    demands = [(f"`{task.name}`", formula, task.margin) for task, formula in mission.tasks]
    demands += [("a limit", normal_form(limit.formula), 0.0) for limit in mission.problem.limits]
    for what, formula, margin in demands if mission.problem.states else []:
        ceiling = mission.at_start.ceiling(formula)
        rounding = 1e-12 * (what == "a limit")
        if ceiling.misses(margin - rounding) and not mission.anywhere.ceiling(formula).misses(margin):
            span, text = ceiling.blamed
            harm = f"breaks {what}" if ceiling.value < 0 else f"misses the margin of {what}, {margin:g}"
            message = f"the start already {harm}: {text} has a robustness of {ceiling} there"
            yield span, message, "move the start, or ask for this only later"


@rule
def start_outside_funnel(mission: Subject) -> Findings:
    """Only the lower bound counts: above the upper one, guidance is simply off."""
    for predicate in mission.problem.predicates:
        funnel = mission.problem.funnels.get(predicate.name)
        if funnel and funnel.lower:
            ceiling = mission.at_start.ceiling(normal_form(predicate))
            lower = mission.at_start.interval(funnel.lower)[0]
            if ceiling.misses(lower):
                message = f"`{predicate.name}` starts at a robustness of {ceiling}"
                yield funnel.span, f"{message}, below its funnel's {lower:g}", "start `lower` further down"


@rule
def unbounded_input(mission: Subject) -> Findings:
    problem = mission.problem
    kept = [part for _, task in mission.tasks for part in conjuncts(task) if isinstance(part, Always)]
    bounds = normal_form(And(tuple(limit.formula for limit in problem.limits)))
    plain: dict[Expr, set[int]] = {}  # the sides from which a plain bound holds each input
    involved: list[Expr] = []
    for compare in comparisons(bounds, *kept):
        core, sign, _ = mission.anywhere.peel(compare.value)
        if core.kind == "input":
            plain.setdefault(core, set()).add(sign)
        else:
            involved.append(core)
    held, inputs = set(walk(semantics.expand(involved))), problem.u
    unused = {name.word for name in mission.unused}
    for variable in (variable for variable in problem.inputs if variable.name not in unused):
        sides = [{1, -1} if u in held else plain.get(u, set()) for u in inputs[variable.slots]]
        if loose := [(label, side) for label, side in zip(variable.labels, sides) if len(side) < 2]:
            name = variable.name if len(loose) == variable.size else loose[0][0]
            missing = {1: "upper ", -1: "lower ", 0: ""}[sum(loose[0][1])]
            yield variable.span, f"the input `{name}` has no {missing}limit", f"add `limit abs({name}) <= …`"


@rule
def unused_name(mission: Subject) -> Findings:
    for name in mission.unused:
        if not name.word.startswith("_"):
            yield name.span, f"`{name.word}` is never used", "remove it, or start its name with `_`"


@rule
def no_horizon(mission: Subject) -> Findings:
    if mission.problem.states and not mission.problem.steps:
        message = "there are states but no horizon, so this cannot be solved"
        yield mission.problem.states[0].span, message, "add `horizon T step dt`"

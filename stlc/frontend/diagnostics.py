"""Every error that a mission can have, each with one constructor. Codes are stable."""

import math
from collections.abc import Iterable
from difflib import get_close_matches

from lark import Token

from stlc.errors import Diagnostic, Source, Span
from stlc.frontend.resource_limits import MAX_AXES, MAX_DIAGNOSTICS, MAX_NESTING, MAX_NODES, MAX_STEPS
from stlc.frontend.syntax import Node, span_of

Shape = tuple[int, ...]


class Mistake(Exception):
    """An error at a place. It ends the work on one statement."""

    def __init__(self, code: str, span: Span, message: str, help: str | None = None) -> None:
        self.code, self.span, self.message, self.help = code, span, message, help
        self.noted = False  # whether the message says which turn of a loop, or which call, it is in

    def at(self, source: Source) -> Diagnostic:
        return Diagnostic(self.code, self.message, source, self.span, self.help)


class AlreadyReported(Exception):
    """A statement depends on one that has an error, so it has nothing of its own to report."""


def nearest(word: str, options: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {option.lower(): option for option in options}
    found = get_close_matches(word[:100].lower(), by_lower_case, 1, cutoff)
    return by_lower_case[found[0]] if found else None


def suggest(word: str, options: Iterable[str]) -> str | None:
    found = nearest(word, options)
    return found and f"did you mean `{found}`?"


def listed(items: list[str], last_word: str) -> str:
    return f" {last_word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def describe(shape: Shape) -> str:
    return f"an array of shape {list(shape)}" if shape else "a single number"


# The file


def mesh() -> Mistake:
    return Mistake("mesh", Span(), "this is a 3D mesh, not a Signal Temporal Logic mission")


def not_utf8(span: Span) -> Mistake:
    return Mistake("encoding", span, "this is not UTF-8 text", "save the file as UTF-8")


def source_too_long() -> Mistake:
    return Mistake(
        "too-large",
        Span(),
        "the file is larger than 1 MB",
        'keep long tables in files: `param a from "a.csv"`',
    )


def bad_file(span: Span, name: str, complaint: str, advice: str | None, too_large: bool) -> Mistake:
    message = f"`{name[:200]}` {complaint}"
    return (
        Mistake("too-large", span, message, advice) if too_large else Mistake("file", span, message, advice)
    )


def too_many_errors(span: Span) -> Mistake:
    return Mistake("too-large", span, f"there are more errors from here on, after {MAX_DIAGNOSTICS} shown")


def too_deep(span: Span) -> Mistake:
    return Mistake("too-large", span, f"this is nested more than {MAX_NESTING} deep")


def too_many_nodes(span: Span) -> Mistake:
    message = f"this takes the mission past {MAX_NODES:,} expanded nodes or array elements"
    return Mistake("too-large", span, message)


def too_many_axes(span: Span) -> Mistake:
    return Mistake("too-large", span, f"this array has more than {MAX_AXES} axes")


def too_many_steps(span: Span, steps: float) -> Mistake:
    message = f"the horizon has {steps:,.7g} steps, more than {MAX_STEPS:,}"
    return Mistake("too-large", span, message, "use a longer step or a shorter horizon")


# Syntax


def unexpected(found: Token, expected: str, advice: str | None) -> Mistake:
    return Mistake("syntax", span_of(found), f"expected {expected}, found `{found[:40]}`", advice)


def cut_short(last: Token, expected: str) -> Mistake:
    return Mistake("syntax", span_of(last), f"expected {expected} after `{last[:40]}`")


def unclosed(opener: Token, closer: str) -> Mistake:
    return Mistake("syntax", span_of(opener), f"this `{opener}` is never closed", f"add `{closer}`")


def not_a_statement(found: Token, keyword: str | None) -> Mistake:
    advice = f"did you mean `{keyword}`?" if keyword else "start with a keyword, such as `signal` or `task`"
    return unexpected(found, "a statement", "write `minimize -(…)`" if found.startswith("maxim") else advice)


def misspelt_operator(found: Token, word: str) -> Mistake:
    return Mistake("syntax", span_of(found), f"`{found}` is not an operator", f"did you mean `{word}`?")


def reserved(word: Token) -> Mistake:
    return Mistake("reserved-word", span_of(word), f"`{word}` is a reserved word", "choose another name")


def foreign(span: Span, found: str, ours: str) -> Mistake:
    return Mistake("foreign-syntax", span, f"stlc does not use `{found}`", f"write `{ours}`")


def indexed_by_time(span: Span, name: str) -> Mistake:
    advice = f"write `{name}` for its value now, and `prev({name})` for one sample earlier"
    return Mistake("foreign-syntax", span, f"`{name}` takes no time argument", advice)


# Names


def unknown_name(name: Node, advice: str | None, complaint: str = "is not declared") -> Mistake:
    return Mistake("unknown-name", name.span, f"`{name.word}` {complaint}", advice)


def declared_later(name: Node, line: int) -> Mistake:
    return unknown_name(name, "move the declaration up", f"is used before its declaration on line {line}")


def recursive(name: Node) -> Mistake:
    return unknown_name(name, "there is no recursion", "is used in its own definition")


def not_of_kind(name: Node, kind: str, suggestion: str | None) -> Mistake:
    return unknown_name(name, suggestion or f"declare the {kind} first", f"is not a {kind}")


def duplicate(span: Span, what: str, line: int) -> Mistake:
    return Mistake("duplicate", span, f"{what} is given twice", f"the first is on line {line}")


# Values


def wrong_type(span: Span, wanted: str, found: str) -> Mistake:
    advice = {
        ("a formula", "a number"): "compare it with something, as in `x >= 0`",
        ("a number", "a formula"): "`rho(…)` is its robustness, and `if(…, 1, 0)` counts it",
        ("a number", "a map"): "`distance(map, p)` is how far a point is from its occupied cells",
        ("a number", "text"): "text can only be compared with a signal, by `==` or `!=`",
    }.get((wanted, found))
    return Mistake("type", span, f"expected {wanted}, found {found}", advice)


def not_callable(name: Node) -> Mistake:
    advice = "write `*` to multiply, or `[…]` to index"
    return Mistake("type", name.span, f"`{name.word}` is not a function", advice)


def not_called(name: Node) -> Mistake:
    return Mistake("type", name.span, f"`{name.word}` is a function", f"call it: `{name.word}(…)`")


def wrong_count(span: Span, name: str, least: int, most: float, found: int) -> Mistake:
    wanted = f"at least {least}" if most == math.inf else " or ".join(map(str, sorted({least, most})))
    plural = "" if wanted in ("1", "at least 1") else "s"
    return Mistake("arguments", span, f"`{name}` takes {wanted} argument{plural}, not {found}")


def stray_generator(span: Span, name: str, others: Iterable[str]) -> Mistake:
    message = f"`{name}` does not take `for`: only {listed([f'`{other}`' for other in others], 'and')} do"
    return Mistake("arguments", span, message, "make an array with `[… for … in …]`")


def wrong_shape(span: Span, wanted: str, found: Shape) -> Mistake:
    return Mistake("shape", span, f"expected {wanted}, found {describe(found)}")


def shapes_differ(span: Span, left: Shape, right: Shape) -> Mistake:
    return Mistake("shape", span, f"{describe(left)} does not fit {describe(right)}")


def out_of_range(span: Span, index: int, length: int) -> Mistake:
    message = f"index {index} is outside an array of length {length}"
    return Mistake("index", span, message, "indices start at 0")


def too_many_indices(span: Span, shape: Shape) -> Mistake:
    return Mistake("index", span, f"too many indices for {describe(shape)}")


def not_constant(span: Span, what: str) -> Mistake:
    return Mistake("not-constant", span, f"{what} must be a constant", "use only numbers and params")


def not_certain(span: Span, what: str) -> Mistake:
    return Mistake("not-constant", span, f"{what} cannot depend on a param that has a range")


def not_whole(span: Span, what: str, value: float) -> Mistake:
    return Mistake("not-whole", span, f"{what} must be a whole number, not {value:.12g}")


def bad_value(span: Span, what: str, wanted: str, advice: str | None = None) -> Mistake:
    return Mistake("value", span, f"{what} must be {wanted}", advice)


def bad_window(span: Span, start: float, end: float) -> Mistake:
    message = f"[{start:g}, {end:g}] is not a window: it needs 0 <= start <= end, and a finite start"
    return Mistake("window", span, message, "look back with `historically` or `once`" if start < 0 else None)


def narrow_window(span: Span, width: float, step: float) -> Mistake:
    message = f"this window is {width:g} wide, narrower than the step of {step:g}"
    return Mistake("window", span, message, "is its time unit wrong, or the step too coarse?")


# Statements


def temporal_not_allowed(span: Span, where: str) -> Mistake:
    advice = "name the formula with `let` instead" if where == "a predicate" else None
    return Mistake("misplaced", span, f"{where} cannot hold a temporal operator", advice)


def whole_plan_not_allowed(span: Span, where: str) -> Mistake:
    message = f"{where} cannot hold `integral`, `final` or `time_to`"
    return Mistake(
        "misplaced", span, message, "they stand in `minimize`, `limit` and `task`, outside each other"
    )


def varies_over_plan(span: Span, what: str) -> Mistake:
    message = f"{what} is one value for the whole plan, but this changes from sample to sample"
    return Mistake("misplaced", span, message, "put it inside `integral(…)` or `final(…)`")


def funnel_not_of_time(span: Span) -> Mistake:
    return Mistake("misplaced", span, "a funnel may depend only on `t` and params")


def missing_equation(span: Span, name: str) -> Mistake:
    advice = f"add `{name}' = …` or `next {name} = …` to `dynamics`"
    return Mistake("dynamics", span, f"the state `{name}` has no equation", advice)


def mixed_time(span: Span) -> Mistake:
    message = "continuous and discrete time are mixed"
    return Mistake(
        "dynamics", span, message, "write every equation as `x' = …`, or every one as `next x = …`"
    )


def unknown_choice(span: Span, word: str, what: str, options: Iterable[str]) -> Mistake:
    advice = suggest(word, options) or f"choose from {', '.join(options)}"
    return Mistake("setting", span, f"`{word}` is not {what}", advice)

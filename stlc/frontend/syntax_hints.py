"""Explains syntax errors: what was expected, and what other tools' habits look like here."""

from collections.abc import Sequence

from lark import Token

from stlc.frontend import diagnostics
from stlc.frontend.diagnostics import Mistake
from stlc.frontend.syntax import RESERVED, STATEMENTS, TEMPORAL, span_of, spellings

# stlc's words and symbols, and how other tools spell each.
FOREIGN_WORDS = spellings(
    {
        "always": "G alw globally Always ALWAYS □ ◻ ☐",
        "eventually": "F ev finally Eventually EVENTUALLY ◇ ◊ ⋄ ♢",
        "until": "U Until UNTIL",
        "historically": "H",
        "once": "O",
        "since": "S",
        "and": "AND",
        "or": "OR",
        "not": "NOT ~",
        "true": "True",
        "false": "False",
        "inf": "Inf ∞",
        "pi": "π",
        "t": "time",
        "log": "ln",
    }
)
_FOREIGN_SYMBOLS = spellings(
    {
        "always": "[]",
        "eventually": "<>",
        "iff": "<=> ⇔",
        "implies": "=> ==> ⇒",
        "and": "&& /\\",
        "or": "|| \\/",
    }
    | {"!=": "~=", "<=": "=<", "==": "===", "=": ":=", "^": "**", "-": "− –", "*": "× ·"}
    | {"#": "// /*", '"': "“ ”", "'": "’ ′"}
)
_FOREIGN_STATEMENTS = spellings(
    {
        "param": "const constant parameter",
        "task": "spec assert require formula specification",
        "signal": "var float int real output",
        "limit": "constraint",
        "input": "control",
        "minimize": "cost",
        "let": "def",
    }
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_EXPECTED = {
    **{"EQUAL": "`=`", "QUOTE": "`'`", "COMMA": "`,`", "RPAR": "`)`", "RSQB": "`]`", "LBRACE": "`{`"},
    **{"RBRACE": "`}`", "IN": "`in`", "STAR": "an operator", "$END": "the next statement"},
}


def may_be_keyword(token: Token) -> bool:
    return token.type in ("NAME", "MAP") and token not in FOREIGN_WORDS


def explain(before: Sequence[Token], rest: Sequence[Token], expected: set[str]) -> Mistake:
    """Why a statement that starts with `before` cannot go on with `rest`, or end there."""
    opened: list[Token] = []
    for token in before:
        if token in _CLOSERS:
            opened.append(token)
        elif token in _CLOSERS.values():
            opened.pop()
    moved_on = not rest or (opened and opened[-1] != "{" and _starts_statement(before[-1], rest))
    if opened and moved_on:
        return diagnostics.unclosed(opened[-1], _CLOSERS[opened[-1]])
    if not rest:
        return diagnostics.cut_short(before[-1], _describe(expected))
    found = rest[0]
    if habit := _habit(before, rest, expected):
        return habit
    if not before:
        keyword = _FOREIGN_STATEMENTS.get(found) or diagnostics.nearest(found, [*STATEMENTS, "map"])
        return diagnostics.not_a_statement(found, keyword)
    names_it = "NUMBER" not in expected or found in STATEMENTS
    if found in RESERVED and "NAME" in expected and "STAR" not in expected and names_it:
        return diagnostics.reserved(found)
    advice = _advice(before, rest, expected, opened[-1] if opened else "")
    return diagnostics.unexpected(found, _describe(expected), advice)


def _starts_statement(last: Token, rest: Sequence[Token]) -> bool:
    """Whether a new line starts as a declaration or an equation does."""
    return rest[0].line != last.line and (rest[0] == "}" or may_be_keyword(rest[0]) and "=" in rest[1:3])


def _describe(expected: set[str]) -> str:
    if "NUMBER" in expected:
        return "a number, a name or a formula" if "NOT" in expected else "a number or a name"
    options = [text for kind, text in _EXPECTED.items() if kind in expected]
    options += (
        ["a name"]
        if "NAME" in expected
        else [f"`{word}`" for word in ("step", "from") if word.upper() in expected]
    )
    options += ["text in double quotes"] * ("STRING" in expected)
    options += ["`[`"] * (expected == {"LSQB"})
    return diagnostics.listed(options, "or")


def _habit(before: Sequence[Token], rest: Sequence[Token], expected: set[str]) -> Mistake | None:
    near = [*before[-2:], *rest[:3]]
    here = len(before[-2:])
    for length in (3, 2, 1):
        for first in range(max(0, here - length + 1 - (length == 2)), here + 1):
            run = near[first : first + length]
            text, span = "".join(run), span_of(run[0], run[-1])
            if text in _FOREIGN_SYMBOLS and len(text) == span.end - span.start:
                after_operand = text == "<>" and near[first - 1].type in ("NAME", "NUMBER", "RPAR", "RSQB")
                return diagnostics.foreign(span, text, "!=" if after_operand else _FOREIGN_SYMBOLS[text])
    # In `G[0, 5] p`, the word reads as an indexed name, and the parser stops only after the window.
    suspects = [rest[0]] if before else []
    if before and "STAR" in expected and (rest[0].type in ("NAME", "NUMBER") or rest[0] in ("(", "not", "!")):
        opening = max((i for i, token in enumerate(before) if token == "["), default=0)
        suspects.append(before[opening - 1] if before[-1] == "]" else before[-1])
    for token in suspects:
        word = FOREIGN_WORDS.get(token.rstrip("_"))
        if word and (word in (*TEMPORAL, "and", "or", "not") or token.type == "STRAY"):
            return diagnostics.foreign(span_of(token), token, word)
    for token in suspects:
        if token.type == "NAME" and (word := diagnostics.nearest(token, [*TEMPORAL, "implies"], 0.8)):
            return diagnostics.misspelt_operator(token, word)
    return None


def _advice(before: Sequence[Token], rest: Sequence[Token], expected: set[str], inside: str) -> str | None:
    found, last, keyword = rest[0], before[-1], before[0]
    in_window = inside == "[" and "RSQB" not in expected
    match found.value:
        case "=" if "EQUAL" not in expected and "STAR" in expected:
            return "write `==` to compare"
        case "=" | "[" if "QUOTE" in expected:
            return f"write `{last}' = …` for a rate or `next {last} = …` for a step, for the whole state"
        case "[" if keyword == "input" and last == "in":
            return "give bounds as a limit: `limit -1 <= u <= 1`; or list settings: `in {0, 1}`"
        case "[" if keyword == "state":
            return "a state takes its shape from its initial value: `state p = [0, 0]`"
        case "in" if keyword == "state":
            return "give bounds as a limit: `limit -1 <= u <= 1`"
        case "in" if keyword != "param" and "STAR" in expected:
            return "write a set as `x in {1, 2}`, and a range as `1 <= x <= 2`"
        case "iff" | "<->" | "↔" if "STAR" in expected:
            return "`iff` does not chain: add round brackets"
        case _ if keyword == "param" and last == "in":
            return "write a range as `[low, high]`"
        case _ if keyword == "map" and "FROM" in expected and "NAME" not in expected:
            return f'write `map {last} from "file.yaml"`'
        case "'" if keyword in ("limit", "task"):
            return "for a change from one sample to the next, write `u - prev(u)`"
        case ":" | ";" | "]" if in_window:
            return "write a window as `[start, end]`"
        case "," if len(before) > 2 and before[-2] == "(" and before[-3] in TEMPORAL:
            return "write a window as `[start, end]`"
        case ";" | "," if inside in ("", "{"):
            return "leave it out: statements and equations need no separator"
        case "until" | "since" if "STAR" in expected:
            return "`until` and `since` do not chain: add round brackets"
        case '"':
            return 'text ends with `"` on the same line'
        case "'" if "STRING" in expected:
            return "text goes in double quotes"
        case "%":
            return "write `mod(a, b)` for a remainder, and start a comment with `#`"
        case "if" | "?":
            return "write `if(condition, a, b)`"
    if last == "]" and "NUMBER" in expected:
        return "a `[` after a temporal operator opens its window; for an array, write `always ([0, 0] <= p)`"
    if last.type == "NUMBER" and found in ("s", "ms", "us", "sec", "min", "h", "m"):
        return "the only units are `ms`, `s`, `min` and `h`, with no space before them"
    if last.type == "NUMBER" and (found.type == "NAME" or found == "(") and last.end_pos == found.start_pos:
        return "write `*` to multiply"
    return None

"""The syntax tree. It keeps every token, so the formatter and the compiler read the same tree."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from lark import Token

from stlc.errors import Span

_DECLARING = ("param", "state", "input", "signal", "let", "predicate")
DECLARATIONS = (*_DECLARING, "map")
ONE_OFF = ("mission", "horizon", "dynamics", "plant", "minimize", "solver")
STATEMENTS = (*_DECLARING, *ONE_OFF, "limit", "noise", "task", "margin", "funnel")  # but for `map`
TEMPORAL = ("always", "eventually", "historically", "once", "until", "since")
CONSTANTS = ("t", "pi", "inf", "true", "false")
RESERVED = (*STATEMENTS, *TEMPORAL, *CONSTANTS, "implies", "or", "and", "not", "next", "for", "in")
SOFT_KEYWORDS = (
    "step",
    "using",
    "from",
    "hold",
    "map",
    "iff",
)  # names too, except where a statement expects them


def spellings(table: dict[str, str]) -> dict[str, str]:
    """From each of the spellings that a word has, with spaces between them, to the word."""
    return {spelling: word for word, others in table.items() for spelling in others.split()}


_USUAL = spellings({"iff": "<-> ↔", "implies": "-> →", "or": "| ∨", "and": "& ∧", "not": "! ¬"})
_USUAL |= {"≤": "<=", "≥": ">=", "≠": "!="}


class Node:
    """What one rule of the grammar matched. A statement that did not parse has the kind "broken"."""

    __slots__ = ("items", "kind", "parts", "span", "words")

    def __init__(self, kind: str, items: Sequence[Node | Token]) -> None:
        self.kind, self.items = kind, items
        self.parts: list[Node] = []
        self.words: list[str] = []  # its own tokens, with operators in their usual spelling
        for item in items:
            if isinstance(item, Node):
                self.parts.append(item)
            else:
                self.words.append(_USUAL.get(item.value, item.value))
        self.span: Span = span_of(items[0], items[-1])

    @property
    def word(self) -> str:
        """Its first token: a name's text, an operator or a statement's keyword."""
        return self.words[0]

    def part(self, kind: str) -> Node | None:
        return next((part for part in self.parts if part.kind == kind), None)


def span_of(first: Node | Token, last: Node | Token | None = None) -> Span:
    """Where an item stands, or from there to the end of another."""
    last = last or first
    start = first.span.start if isinstance(first, Node) else first.start_pos
    end = last.span.end if isinstance(last, Node) else last.end_pos
    return Span(start or 0, end or 0)


def descendants(root: Node) -> Iterator[Node]:
    """The node and all below it, in source order."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(node.parts))


def tokens_of(item: Node | Token) -> Iterator[Token]:
    stack = [item]
    while stack:
        item = stack.pop()
        if isinstance(item, Node):
            stack.extend(reversed(item.items))
        else:
            yield item


def ungrouped(node: Node) -> Node:
    while node.kind == "group":
        node = node.parts[0]
    return node


def string_value(node: Node) -> str:
    return re.sub(r'\\(["\\])', r"\1", node.word[1:-1])


def task_name(node: Node) -> str:
    """It is a name, or any text."""
    return string_value(node) if node.kind == "string" else node.word


def number_value(word: str) -> float:
    """One with a unit of time is in seconds."""
    digits = word.rstrip("msinh")
    match word[len(digits) :]:
        case "ms":
            return float(digits) / 1000
        case "min":
            return float(digits) * 60
        case "h":
            return float(digits) * 3600
    return float(digits)


def quote(node: Node, longest: int = 200) -> str:
    """Its text on one line, without comments, cut short if it is long."""
    text, end = "", node.span.start
    for token in tokens_of(node):
        span = span_of(token)
        text += " " * (span.start > end) + token.value
        end = span.end
        if len(text) > longest:
            return text[:longest] + "…"
    return text

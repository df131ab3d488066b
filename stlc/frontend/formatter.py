"""The one layout.

Of the author's spacing it keeps blank lines between statements, and the rows of a table: an array with
a trailing comma, or a `solver` block, written on several lines.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

from lark import Token

from stlc.errors import MissionError, Source, StlcError
from stlc.frontend.parser import Parsed, parse
from stlc.frontend.resource_limits import uncollected
from stlc.frontend.syntax import Node, descendants, span_of

WIDTH = 110
INDENT = 2
_BLOCKS = ("dynamics", "plant", "funnel", "solver")
_LOGIC = ("equivalence", "implication", "disjunction", "conjunction", "until")
_ARITHMETIC = ("comparison", "sum", "product")
_BRACKETED = ("group", "array", "comprehension", "call", "choices")
Item = Node | Token


@uncollected()
def format_source(source: Source) -> str:
    """The formatted text. Raises `MissionError` for a syntax error; other errors do not matter here."""
    parsed = parse(source.text)
    if parsed.mistakes:
        raise MissionError(*(mistake.at(source) for mistake in parsed.mistakes))
    text = _Printer(source.text, parsed).file()
    if _content(parse(text)) != _content(parsed):
        raise StlcError(f"{source.path} is left as it is: its formatted text would not read the same")
    return text


def _content(parsed: Parsed) -> list[object]:
    nodes = (node for statement in parsed.statements for node in descendants(statement))
    tree = [(node.kind, len(node.parts), [word for word in node.words if word != ","]) for node in nodes]
    return [*tree, *(comment.rstrip() for comment in parsed.comments)]


def _items(node: Node) -> Sequence[Item]:
    """Its items, less a trailing comma."""
    items = node.items
    return (*items[:-2], items[-1]) if len(items) > 2 and items[-2] == "," else items


def _is_table(node: Node) -> bool:
    if node.kind != "solver" and (node.kind != "array" or node.items[-2] != ","):
        return False
    return bool(node.parts) and len({item.line for item in node.items if isinstance(item, Token)}) > 1


def _gap(node: Node, left: Item, right: Item) -> str:
    """What stands between two of a node's items on one line."""
    if node.kind in ("signed", "power", "slice") or left in ("(", "[", "!", "¬"):
        return ""
    if node.kind == "choices" and (left == "{" or right == "}"):
        return ""
    if isinstance(right, Token):
        return "" if right in (",", "'", "(", ")", "[", "]") or (left, right) == ("{", "}") else " "
    if right.kind in ("window", "shape", "parameters"):
        return ""
    return "  " if isinstance(left, Node) and left.kind == "setting" else " "


class _Printer:
    def __init__(self, text: str, parsed: Parsed) -> None:
        self.text, self.statements, self.comments = text, parsed.statements, parsed.comments
        self.comment_starts = [span_of(comment).start for comment in self.comments]
        self.tables = {node for root in self.statements for node in descendants(root) if _is_table(node)}
        self.hard_breaks = sorted([*self.comment_starts, *(table.span.start for table in self.tables)])
        self.written = 0  # comments
        self.read = 0  # the end of the last token or comment written, in the source
        self.lines: list[str] = []
        self.line = ""
        self.width = cache(self._width)

    def file(self) -> str:
        for statement in self.statements:
            self._break(statement.span.start, 0, spaced=True)
            self._print(statement, 0, 0)
        self._comments(len(self.text), 0, spaced=True)
        self._end_line(0)
        return "".join(f"{line}\n" for line in self.lines)

    def _width(self, node: Node) -> int:
        items = _items(node)
        gaps = sum(len(_gap(node, left, right)) for left, right in zip(items, items[1:]))
        return gaps + sum([self.width(item) if isinstance(item, Node) else len(item) for item in items])

    def _fits(self, item: Item, after: int) -> bool:
        """Whether it can go on this line whole, with room for `after` more characters."""
        if isinstance(item, Token):
            return True
        if item.kind in ("dynamics", "plant") and len(item.parts) > 1:
            return False
        first, last = (bisect_left(self.hard_breaks, edge) for edge in (item.span.start, item.span.end))
        return first == last and len(self.line) + self.width(item) + after <= WIDTH

    def _print(self, node: Node, indent: int, after: int, alone: bool = False) -> None:
        """`alone` says that the node starts a line inside brackets, so its own breaks need no indent."""
        items, broken = _items(node), not self._fits(node, after)
        inner = indent + INDENT * (not alone or node.kind not in (*_LOGIC, *_ARITHMETIC, "generator"))
        for index, item in enumerate(items):
            start = span_of(item).start
            if index and item != ",":
                self.line += _gap(node, items[index - 1], item)
                if broken:
                    self._separate(node, items, index, indent, inner)
                self._comments(start, inner)
            if isinstance(item, Token):
                self.line += item
                self.read = self.read if item == "," else span_of(item).end
                continue
            opens_line = not self.line.strip()
            following = after if index == len(items) - 1 else int(items[index + 1] == ",")
            depth = len(self.line) - len(self.line.lstrip(" ")) if index else indent
            self._print(item, depth, following, opens_line and (index > 0 or (alone and inner > indent)))

    def _separate(self, node: Node, items: Sequence[Item], index: int, indent: int, inner: int) -> None:
        """Start a new line before an item of a node that is too long for one, if this is a place for it."""
        previous, item = items[index - 1 : index + 1]
        start, kind = span_of(item).start, node.kind
        if kind in (*_BLOCKS, *_BRACKETED) and index == len(items) - 1:
            if kind == "array" and node.parts:
                self.line += ","
            self._comments(start, inner, spaced=kind in _BLOCKS and bool(node.parts))
            self._end_line(indent)
        elif previous in ("(", "[", "{") and kind in (*_BLOCKS, *_BRACKETED):
            self._break(start, inner)
        elif kind in _BLOCKS and isinstance(previous, Node) and isinstance(item, Node):
            if kind != "solver" or self._new_row(node, previous, item):
                self._break(start, inner, spaced=True)
        elif kind in _BRACKETED and previous == ",":
            if self._new_row(node, items[index - 2], item):
                self._break(start, inner)
        elif isinstance(item, Token):
            if kind in _LOGIC or (kind in _ARITHMETIC and not self._fits(items[index + 1], len(item) + 1)):
                self._break(start, inner)
        elif item.kind == "loop":
            self._break(start, inner)

    def _new_row(self, node: Node, previous: Item, item: Item) -> bool:
        written = node in self.tables and "\n" in self.text[span_of(previous).end : span_of(item).start]
        return written or not self._fits(item, 1)

    def _break(self, start: int, indent: int, spaced: bool = False) -> None:
        self._comments(start, indent, spaced)
        self._end_line(indent, spaced and self._blank_before(start))

    def _blank_before(self, start: int) -> bool:
        return self.text.count("\n", self.read, start) > 1

    def _end_line(self, indent: int, blank: bool = False) -> None:
        self.lines += [self.line.rstrip()] if self.line.strip() else []
        self.lines += [""] if blank and self.lines else []
        self.line = " " * indent

    def _comments(self, before: int, indent: int, spaced: bool = False) -> None:
        """Write the comments that come before an offset. Each stays after code or on its own line."""
        while self.written < len(self.comments) and self.comment_starts[self.written] < before:
            comment, start = self.comments[self.written], self.comment_starts[self.written]
            if self.line.strip() and self.text[self.text.rfind("\n", 0, start) + 1 : start].strip():
                self.line = self.line.rstrip() + "  "
            else:
                self._end_line(indent, spaced and self._blank_before(start))
            self.line += comment
            self._end_line(indent)
            self.written, self.read = self.written + 1, span_of(comment).end

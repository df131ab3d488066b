"""What an editor asks about a place in a file: its meaning, its declaration, and what may go there."""

from collections.abc import Iterator
from dataclasses import dataclass

from stlc.errors import Span
from stlc.frontend import diagnostics
from stlc.frontend.analysis import Analysis
from stlc.frontend.functions import FUNCTIONS
from stlc.frontend.settings import CHOICES, SETTINGS
from stlc.frontend.syntax import RESERVED, SOFT_KEYWORDS, Node, descendants, quote, tokens_of
from stlc.frontend.values import type_of
from stlc.ir.fields.outline import OccupancyMap


@dataclass(frozen=True)
class Completion:
    word: str
    kind: str  # "keyword", "function", "variable" or "property"
    detail: str = ""


def name_at(analysis: Analysis, offset: int) -> Node | None:
    statements = (s for s in analysis.parsed.statements if s.span.start <= offset <= s.span.end)
    names = (node for statement in statements for node in descendants(statement) if node.kind == "name")
    return next((name for name in names if name.span.start <= offset <= name.span.end), None)


def declaration(analysis: Analysis, name: Node) -> Node | None:
    declares = name in analysis.evaluator.bound or name in analysis.names.statements
    return name if declares else analysis.names.targets.get(name)


def hover(analysis: Analysis, offset: int) -> tuple[Span, str] | None:
    """The name at an offset, and a few lines of plain text about it."""
    name = name_at(analysis, offset)
    if name is None:
        return None
    if target := declaration(analysis, name):
        statement = analysis.names.statements.get(target) or analysis.names.tasks.get(target.word)
        return name.span, f"{quote(statement or target)}\n{_meaning(analysis, target)}".strip()
    function = FUNCTIONS.get(name.word)
    return (name.span, f"{function.signature}\n{function.summary}") if function else None


def _meaning(analysis: Analysis, target: Node) -> str:
    if target in analysis.names.sizes:
        return "a function"
    if target not in analysis.evaluator.bound:
        return ""
    array = analysis.evaluator.bound[target].array
    if isinstance(grid := array.flat[0] if array.size else None, OccupancyMap):
        rows, columns = grid.free.shape
        return f"a map of {columns} by {rows} cells, each {grid.resolution:g} wide"
    return diagnostics.describe(array.shape) if array.shape else type_of(array.item())


def completions(analysis: Analysis, offset: int) -> Iterator[Completion]:
    """Every word that can stand at an offset. The editor narrows them down as the user types."""
    before = [statement for statement in analysis.parsed.statements if statement.span.start < offset]
    tokens = list(tokens_of(before[-1])) if before else []
    closed = any(token == "}" and (token.end_pos or 0) <= offset for token in tokens)
    block = "" if closed or "{" not in tokens else tokens[0]
    if block == "solver":
        yield from (Completion(word, "property", "a setting") for word in SETTINGS)
        yield from (Completion(word, "keyword", key) for key, words in CHOICES.items() for word in words)
    elif block == "funnel":
        yield from (Completion(word, "property") for word in ("lower", "upper"))
    declared = {name.word: name for name in analysis.names.statements if name.span.end < offset}
    for word, name in declared.items():
        detail = f"{analysis.names.statements[name].kind}: {_meaning(analysis, name)}".strip(": ")
        yield Completion(word, "function" if name in analysis.names.sizes else "variable", detail)
    for word, function in FUNCTIONS.items():
        if word not in declared:
            yield Completion(word, "function", function.signature)
    yield from (Completion(word, "keyword") for word in (*RESERVED, *SOFT_KEYWORDS))

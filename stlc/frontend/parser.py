"""From text to syntax trees, one statement at a time, so that one slip does not hide the next."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import lark
from lark import Lark, Token, Tree, UnexpectedToken
from lark.grammar import Rule
from lark.lexer import TerminalDef

from stlc._util.cache import keep, recall
from stlc.errors import MissionError, Source, Span
from stlc.frontend import diagnostics, syntax_hints
from stlc.frontend.diagnostics import Mistake
from stlc.frontend.resource_limits import MAX_BYTES, MAX_DIAGNOSTICS, MAX_NESTING
from stlc.frontend.syntax import STATEMENTS, TEMPORAL, Node, span_of, ungrouped

_PACKAGED = Path(__file__).with_name("stl.lark")
GRAMMAR = _PACKAGED if _PACKAGED.exists() else Path(__file__).parents[2] / "grammar" / "stl.lark"
# Comments become tokens, for the formatter. So does a character that the grammar does not know, for the
# parser to refuse in its place; a `\"` is one, or each would start another search for the end of a text.
_UNPARSED = r"""unparsed: COMMENT | STRAY
STRAY.-1: /\\["]|./"""
_KEYWORDS = set(STATEMENTS)
_PREFIXES = {"-", "+", "not", "!", "¬", *TEMPORAL}
_DEEPER = {"(": 1, "[": 1, ")": -1, "]": -1}


@dataclass(frozen=True)
class Parsed:
    statements: list[Node]
    comments: list[Token]
    mistakes: list[Mistake]


def read_source(path: str | os.PathLike[str]) -> Source:
    """Read a mission file, which is UTF-8 text."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_BYTES + 1)
        size = os.fstat(file.fileno()).st_size
    source = Source("", str(path), folder=str(Path(path).resolve().parent) if Path(path).is_file() else None)
    try:
        _check_bytes(data, size)
        return replace(source, text=data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n"))
    except Mistake as mistake:
        raise MissionError(mistake.at(source)) from None
    except UnicodeDecodeError as error:
        readable = len(error.object[: error.start].decode())
        source = replace(source, text=error.object.decode(errors="replace"))
        raise MissionError(diagnostics.not_utf8(Span(readable, readable + 1)).at(source)) from None


def _check_bytes(start: bytes, size: int) -> None:
    """Refuse a file of this size that starts so, if it is too long, or a 3D mesh in text or binary form."""
    triangles = int.from_bytes(start[80:84], "little")
    if size == 84 + 50 * triangles or re.match(rb"(?i)\s*solid\b[^\n\r]*\s+(facet|endsolid)\b", start[:1000]):
        raise diagnostics.mesh()
    if len(start) > MAX_BYTES:
        raise diagnostics.source_too_long()


def parse(text: str) -> Parsed:
    """Every statement of a file. One that does not parse gives a mistake and a "broken" node."""
    data = text[: MAX_BYTES + 1].encode(errors="replace")
    tokens: list[Token] = []
    parsed = Parsed([], [], [])
    try:
        _check_bytes(data, len(data))
        for token in _lex(text):
            (parsed.comments if token.type == "COMMENT" else tokens).append(token)
    except Mistake as mistake:
        return Parsed([], [], [mistake])
    start = 0
    while start < len(tokens) and len(parsed.mistakes) <= MAX_DIAGNOSTICS:
        result, end = _statement(tokens, start)
        if isinstance(result, Mistake):
            parsed.mistakes.append(result)
            result = Node("broken", tokens[start:end])
        parsed.statements.append(result)
        start = end
    return parsed


def _lex(text: str) -> Iterator[Token]:
    """The tokens. Plain cases of deep nesting stop here, before a long file is read to its end."""
    depth = prefixes = 0
    for token in _lark().parse_interactive(text, "statement").lexer_thread.lex(None):
        word = token.value  # a plain text compares faster than a token
        depth = 0 if word in _KEYWORDS else depth + _DEEPER.get(word, 0)
        prefixes = prefixes + 1 if word in _PREFIXES else 0
        if depth > MAX_NESTING or prefixes > MAX_NESTING + 1:
            raise diagnostics.too_deep(span_of(token))
        yield token


def _statement(tokens: list[Token], start: int) -> tuple[Node | Mistake, int]:
    """The statement at `start`, or what is wrong with it; and where the next one starts."""
    later = range(start + 1, len(tokens))
    ends = chain((i for i in later if tokens[i] in _KEYWORDS or _declares_map(tokens, i)), [len(tokens)])
    end = next(ends)
    statement, stop, expected = _feed(tokens, start, end)
    if "$END" in expected and _opens_line(tokens, stop) and syntax_hints.may_be_keyword(tokens[stop]):
        # A misspelt keyword leaves the statement before it whole.
        statement, end, _ = _feed(tokens, start, stop)
    if statement:
        return _too_deep(statement) or statement, end
    cut_short = stop == end and _opens_line(tokens, end)
    while not _opens_line(tokens, end):
        end = next(ends)
    return syntax_hints.explain(tokens[start:stop], [] if cut_short else tokens[stop:end], expected), end


def _declares_map(tokens: list[Token], index: int) -> bool:
    """Anywhere else `map` is a name, as in `signal map hold from "column"`."""
    if tokens[index].type != "MAP" or tokens[index - 1] == "signal":
        return False
    return [token.type for token in tokens[index + 2 : index + 4]] == ["FROM", "STRING"]


def _feed(tokens: list[Token], start: int, end: int) -> tuple[Node | None, int, set[str]]:
    """The statement in these tokens; or else the token that does not fit, and what would."""
    parser = _lark().parse_interactive("", "statement")
    stop = start
    try:
        for stop in range(start, end):
            parser.feed_token(tokens[stop])
        stop = end
        return parser.feed_eof(tokens[end - 1]), end, set()
    except UnexpectedToken:
        # Lookahead has already reduced by the bad token, so ask a parser that has not seen it.
        parser = _lark().parse_interactive("", "statement")
        parser.parser_state.parse_conf.callbacks = {}
        for token in tokens[start:stop]:
            parser.feed_token(token)
        return None, stop, parser.accepts()


def _opens_line(tokens: list[Token], index: int) -> bool:
    return index == len(tokens) or tokens[index].line != tokens[index - 1].line


def _too_deep(statement: Node) -> Mistake | None:
    """The mistake of an operator that lies inside more than `MAX_NESTING` others."""
    level = statement.parts
    for _ in range(MAX_NESTING + 2):
        level = [part for node in level for part in ungrouped(node).parts]
    return diagnostics.too_deep(level[0].span) if level else None


class _Builder:
    def __default__(self, rule: str, children: list[Any], meta: Any) -> Any:
        return Tree(rule, children) if rule.startswith("_") else Node(str(rule), children)


@cache
def _lark() -> Lark:
    """The parser. Its tables take longer to build than a mission to check, so they are kept on disk."""
    grammar = GRAMMAR.read_text("utf-8").replace("%ignore COMMENT", _UNPARSED)
    key = lark.__version__ + grammar
    if not (tables := recall("parser", key)):
        built = Lark(
            grammar, parser="lalr", lexer="basic", start=["statement", "unparsed"], keep_all_tokens=True
        )
        tables = json.dumps(built.memo_serialize([TerminalDef, Rule]), default=list).encode()
        keep("parser", key, tables)
    data, memo = json.loads(tables, object_hook=_with_numbered_keys)
    data["options"]["transformer"] = _Builder()
    return Lark.load({"data": data, "memo": memo})


def _with_numbered_keys(pairs: dict[str, Any]) -> dict[Any, Any]:
    return {int(key) if key.isdigit() else key: value for key, value in pairs.items()}

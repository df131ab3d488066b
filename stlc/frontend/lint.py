"""A file's errors; or, once it has none, the warnings that no comment silences."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import islice

from stlc.errors import Diagnostic, Span
from stlc.frontend import diagnostics
from stlc.frontend.analysis import Analysis
from stlc.frontend.resource_limits import MAX_DIAGNOSTICS, uncollected
from stlc.frontend.rules import RULES, Subject
from stlc.frontend.syntax import span_of

_IGNORE = re.compile(r"#\s*stlc:\s*ignore\b(?:\s*\[([^\]]*)\])?")

# These rules bound every comparison, which takes as long as reading the mission: 0.05 s at this many nodes.
_SLOW_RULES = ("unreachable-margin", "bad-start", "unbounded-input")
_QUICK_NODES = 5000


def quick_lint(analysis: Analysis, ignored: Collection[str] = ()) -> list[Diagnostic]:
    """For commands that have other work to do: a large mission is spared the slow rules."""
    if analysis.evaluator.context.nodes > _QUICK_NODES:
        ignored = (*ignored, *_SLOW_RULES)
    return lint(analysis, ignored)


@uncollected()
def lint(analysis: Analysis, ignored: Collection[str] = ()) -> list[Diagnostic]:
    if analysis.errors:
        return analysis.errors
    source, statements = analysis.problem.source, analysis.parsed.statements
    requests = dict(_requests(analysis))

    def statement_at(offset: int) -> int:
        return bisect_right(statements, offset, key=lambda statement: statement.span.start) - 1

    # A comment covers the statements on its line whole, so that `fmt` may wrap them.
    silenced: set[tuple[int, str]] = set()
    for comment, codes in requests.items():
        line_start, index = source.text.rfind("\n", 0, comment.start), statement_at(comment.start)
        while index >= 0 and statements[index].span.end > line_start:
            silenced |= {(index, code) for code in RULES if code in codes}
            index -= 1

    found: dict[tuple[Span, str], Diagnostic] = {}
    unknown = ((comment, code) for comment, codes in requests.items() for code in codes if code not in RULES)
    for comment, code in islice(unknown, MAX_DIAGNOSTICS):
        message, advice = f"`{code}` is not the code of a warning", diagnostics.suggest(code, RULES)
        found[comment, code] = Diagnostic("unknown-rule", message, source, comment, advice, "warning")
    subject = Subject(analysis)
    for code, check in RULES.items():
        if code in ignored:
            continue
        for span, message, advice in check(subject):
            if (statement_at(span.start), code) not in silenced:
                found.setdefault((span, code), Diagnostic(code, message, source, span, advice, "warning"))
    return sorted(found.values(), key=lambda warning: warning.span.start)[:MAX_DIAGNOSTICS]


def _requests(analysis: Analysis) -> Iterator[tuple[Span, dict[str, None]]]:
    """Each comment that silences warnings, and their codes in order."""
    for comment in analysis.parsed.comments:
        if request := _IGNORE.search(comment):
            yield span_of(comment), dict.fromkeys(re.findall(r"[^\s,]+", request[1]) if request[1] else RULES)

"""Which rows a formula reads, and so which rows a stream can drop.

A stream keeps its first rows, the *head*, and its latest, the *tail*. A window with no end spans the rows
between. It gets a *hole* there, in which its operand is replaced by what it came to. A total since the start
is carried over likewise.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np

from stlc.ir.expr import Expr, node, walk
from stlc.ir.formula import Compare, Formula, Previous, Temporal, children
from stlc.ir.operators import OPERATORS
from stlc.ir.words import TOTALS, WORDS
from stlc.monitor.rewriting import Bridged, hole_of, rebuilt, with_sides

Term = Formula | Expr


def parts(term: Term) -> Sequence[Term]:
    """Its operands. Those of arithmetic are the nearest nodes that may read other samples."""
    if isinstance(term, Expr) and term.op in ("rho", "time_to"):
        return [term.data]
    if not isinstance(term, Expr | Compare):
        return children(term)
    roots = term.args if isinstance(term, Expr) else (term.left, term.right)
    nearest = walk(roots, lambda expr: expr.op not in OPERATORS)
    return [
        expr
        for expr in nearest
        if expr.args or expr.kind == "earlier" or expr.op in ("rho", "time_to")
        if expr.op not in OPERATORS
    ]


def terms(root: Term) -> Iterator[Term]:
    """Each once, itself included."""
    seen, pending = {root}, [root]
    while pending:
        yield (term := pending.pop())
        fresh = [part for part in parts(term) if part not in seen]
        seen.update(fresh)
        pending += fresh


def horizon(root: Term) -> float:
    """How far ahead in time it reads."""

    @cache
    def ahead(term: Term) -> float:
        if isinstance(term, Expr) and term.op in ("final", "time_to"):
            return math.inf
        own = term.window.end if isinstance(term, Temporal) and not term.window.past else 0.0
        return own + max(map(ahead, parts(term)), default=0.0)

    return ahead(root)


def outermost(root: Formula) -> list[Temporal | Previous | Compare]:
    """The parts that its Boolean operators combine. They are read only at the first sample."""
    if isinstance(root, Temporal | Previous | Compare):
        return [root]
    return list(dict.fromkeys(found for part in children(root) for found in outermost(part)))


def can_drop_rows(root: Formula) -> bool:
    """Not if a sample's value can hang on rows any distance ahead, or a `rho` on all rows before it."""
    for part in outermost(root):
        for operand in parts(part):
            finals = isinstance(part, Compare) and isinstance(operand, Expr) and operand.op == "final"
            if any(horizon(each) > 0 for each in parts(operand)) if finals else horizon(operand) == math.inf:
                return False
    numbers = [term for term in terms(root) if isinstance(term, Expr) and term.op == "rho"]
    return not any(_is_endless(term) for number in numbers for term in terms(number))


def with_holes(root: Formula) -> Formula:
    """Each window with no end, and each total since the start, gets a number of its own."""
    numbers = count()

    def keyed(expr: Expr) -> Expr | None:
        if expr.op in TOTALS and expr.data.width == math.inf:
            return node(expr.op, expr.args, replace(expr.data, key=next(numbers)))
        return None

    def rule(part: Formula) -> Formula:
        if isinstance(part, Temporal) and _is_endless(part):
            return replace(part, window=Bridged(**vars(part.window), hole=next(numbers)))
        return with_sides(part, keyed) if isinstance(part, Compare) else part

    return rebuilt(root, rule)


class Reach:
    """On some stamps. It errs by a row or two on the safe side, and notes where holes must start and end."""

    def __init__(self, times: np.ndarray, error: float) -> None:
        self._times, self._error = times, error
        self.starts: dict[int, int] = {}  # by hole: its first row
        self.ends: dict[int, int] = {}  # by hole or total: the first row after it
        self._lasts: dict[tuple[Term, int], int] = {}
        self._firsts: dict[tuple[Term, int], int] = {}

    def head(self, root: Formula) -> int:
        """How many first rows it needs: more than there are, until its windows at time 0 have passed."""
        return self.last(root, 0) + 2

    def tail(self, root: Formula, row: int) -> int:
        """The first row to keep, if its outermost holes end near this row. Below 1 if that is unsettled."""
        first = size = len(self._times) - 2
        for part in outermost(root):
            if isinstance(part, Compare):
                ending = [each for each in parts(part) if isinstance(each, Expr) and each.op == "final"]
                first = min([first, *(self.first(each, size) for each in ending)])
            elif isinstance(part, Temporal) and (hole := hole_of(part)) is not None and not part.window.past:
                self.ends[hole] = self._before(row, 0)
                for operand in children(part):
                    settled = self.last(operand, row) < size
                    first = min(first, self.first(operand, self.ends[hole]) if settled else 0)
        return first - 2

    def last(self, term: Term, row: int) -> int:
        """The last row that its values up to this row read."""
        if (term, row) not in self._lasts:
            self._lasts[term, row] = self._last(term, row)
        return self._lasts[term, row]

    def first(self, term: Term, row: int) -> int:
        """The first row of the tail that its values from this row on read."""
        if (term, row) not in self._firsts:
            self._firsts[term, row] = self._first(term, row)
        return self._firsts[term, row]

    def _last(self, term: Term, row: int) -> int:
        if isinstance(term, Temporal):
            window, hole = term.window, hole_of(term)
            if hole is not None:
                row = self._after(row, 0 if window.past else window.start)
                self.starts[hole] = max(row, self.starts.get(hole, 0))
            else:  # a past window over a `hold` signal has samples where later rows' windows start
                row = self._after(row, window.end)
        return max([row, *(self.last(part, row) for part in parts(term))])

    def _first(self, term: Term, row: int) -> int:
        key = None
        if isinstance(term, Previous) or (isinstance(term, Expr) and term.op in ("prev", "rate")):
            row -= 2
        elif isinstance(term, Temporal) and term.window.past:
            key = hole_of(term)
            row = self._before(row, term.window.end if key is None else term.window.start)
        elif isinstance(
            term, Temporal
        ):  # over a `hold` signal, it has samples where earlier rows' windows start
            row = self._before(row, term.window.start)
        elif isinstance(term, Expr) and term.kind == "earlier":
            row -= term.data[1].samples + 1
        elif isinstance(term, Expr) and term.op in WORDS:
            key = term.data.key
            if key is None and term.data.width == math.inf:  # it reads the first sample
                return row
            row = self._before(row, term.data.width if key is None else 0)
        if key is not None:
            self.ends[key] = min(row, self.ends.get(key, row))
        return min([row, *(self.first(part, row) for part in parts(term))])

    def _after(self, row: int, delay: float) -> int:
        """The first row that is later than so long after this one."""
        if row >= len(self._times):
            return row
        return int(self._times.searchsorted(self._times[row] + self._widened(delay), "right"))

    def _before(self, row: int, delay: float) -> int:
        """A row that is earlier than so long before this one, and the first with its stamp."""
        earlier = self._times.searchsorted(self._times[max(row, 0)] - self._widened(delay)) - 1
        return int(self._times.searchsorted(self._times[max(earlier, 0)]))

    def _widened(self, delay: float) -> float:
        return delay * (1 + 1e-6) + 4 * self._error


def _is_endless(term: Term) -> bool:
    return isinstance(term, Temporal) and term.window.end == math.inf

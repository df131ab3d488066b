"""How rows get into a stream's memory and through its alarm.

The first rows are read as `check` reads a table, and so are any that are not plain. Plain numbers then go
straight to where the table's columns were found, since reading a table takes a thousand times as long.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stlc._util.interrupts import uninterrupted
from stlc.errors import StlcError
from stlc.ir.expr import TIME
from stlc.ir.problem import Problem
from stlc.monitor.live.alarm import Alarm
from stlc.monitor.live.bridging import LiveClause
from stlc.monitor.live.memory import Memory
from stlc.monitor.rewriting import recorded
from stlc.runtime import circuit
from stlc.runtime.grid import Grid
from stlc.traces.columns import Field, fields
from stlc.traces.silences import LONG
from stlc.traces.sources import open_rows
from stlc.traces.tables import Table
from stlc.traces.timing import TimeOptions
from stlc.traces.units import UNITS

FIRST_CAPACITY = 32  # rows: more than a kernel takes at once
GROWTH = 16  # of the memory. Each time, the median step is found again.
FEWEST, MOST = 1 << 13, 1 << 17  # the rows that it holds before it drops any
NUMBERS = 1 << 21  # in all its rows, as far as those bounds allow
NOWHERE = memoryview(np.empty(0))


class Intake(ABC):
    def __init__(self, problem: Problem, clauses: Sequence[LiveClause], timing: TimeOptions) -> None:
        known = fields(problem)
        self._leaves = sorted(set().union(*(recorded(each.plain) for each in clauses)), key=lambda e: e.data)
        self._memory = Memory(problem, [known[leaf] for leaf in self._leaves], timing)
        self._alarm = Alarm(clauses)
        self._enough = min(max(NUMBERS // (2 + len(self._leaves) + self._alarm.rows), FEWEST), MOST)
        self._header = np.zeros(circuit.HEADER, np.int64)
        self._address = self._header.ctypes.data
        self._advance = circuit.advance()
        self._stamps: Any = NOWHERE
        self._cells: list[tuple[str, Any]] = []  # each field's key, and where its value in one row goes
        self._is_shut = False
        self._wake_at(math.inf)

    def update(self, t: Any, values: Mapping[str, Any]) -> None:
        """Take one row, or arrays of many. `values` names the signals as the mapping for `check` does."""
        memory = self._memory
        size = memory.size
        try:
            self._stamps[size] = t
            for key, cells in self._cells:
                cells[size] = values[key]
        except TypeError, ValueError, LookupError:
            is_plain = False
        else:
            is_plain = True
        if not is_plain:  # outside the handler, so that an error has no other chained to it
            self._update_many(t, values)
        elif not (events := self._advance(self._address, size + 1, 1)):
            memory.size = size + 1
        elif not self._taken(size + 1, events):
            self._read(t, values)  # which says what is wrong

    def extend(self, table: Table) -> None:
        """Take the rows of a table. If it has a fault, none is taken."""
        if self._is_shut:
            raise StlcError("the stream is closed")
        with uninterrupted():
            topic = self._memory.read(table)
            self._fit(topic.clock.stamps)
            rows = [topic.rows[field.label] for field in self._memory.wanted]
            self._point_at_cells()
            if not self._take(topic.clock.stamps, rows, raw=False):
                raise table.error("the time since the first row is too large for a number", 0)

    @abstractmethod
    def _attend(self, events: int) -> None:
        """Act on what the circuit reports of rows that have been taken."""

    @abstractmethod
    def _droppable(self) -> range:
        """The rows that may go, now that the memory is full."""

    def _update_many(self, t: Any, values: Mapping[str, Any]) -> None:
        if (
            self._stamps is not NOWHERE
            and isinstance(t, np.ndarray)
            and t.ndim == 1
            and isinstance(values, Mapping)
        ):
            rows = [values.get(key) if isinstance(cells, memoryview) else None for key, cells in self._cells]
            fits = t.dtype == self._memory.stamps.dtype and all(_is_plain(row, t.shape) for row in rows)
            # Rows that do not fit go in parts, so they are first read as a table, which checks them all.
            if fits and self._memory.size + len(t) <= len(self._stamps) and self._take(t, rows, raw=True):
                return
        self._read(t, values)

    def _read(self, t: Any, values: Mapping[str, Any]) -> None:
        if np.size(t) or self._is_shut:
            self.extend(open_rows(t, values))

    def _take(self, stamps: np.ndarray, rows: Sequence[Any], raw: bool) -> bool:
        """False if the circuit refuses them."""
        memory = self._memory
        while len(stamps):
            if memory.size == len(memory.stamps):
                self._make_room(len(stamps))
            size = memory.write(stamps, rows)
            count = size - memory.size
            if not self._taken(size, self._advance(self._address, size, raw)):
                return False
            stamps, rows = stamps[count:], [row[count:] for row in rows]
        return True

    def _taken(self, size: int, events: int) -> bool:
        if events == circuit.REFUSED:
            return False
        self._memory.size = size
        if events:
            self._attend(events)
        return True

    def _fit(self, stamps: np.ndarray) -> None:
        """Whole stamps stay whole until the first that is not."""
        memory = self._memory
        if not memory.size:
            self._move(range(0), min(max(len(stamps), FIRST_CAPACITY), self._enough))
        elif stamps.dtype == float != memory.stamps.dtype:
            self._move(range(0), len(memory.stamps), float)

    def _make_room(self, coming: int) -> None:
        size = self._memory.size
        if size < self._enough:
            self._move(range(0), min(GROWTH * size * coming, self._enough))
        else:
            dropped = self._droppable()
            self._move(dropped, size if dropped else 2 * size)

    def _move(self, dropped: range, capacity: int, kind: Any = None) -> None:
        """Move the rows, and tell the circuit where they are and what is known of the stamps by now."""
        memory, header = self._memory, self._header
        memory.move(dropped, capacity, kind)
        step = memory.step
        grid = Grid(capacity, step or 1.0, rounding=4 * memory.error)
        self._alarm.move(dropped, grid, {TIME: memory.times, **dict(zip(self._leaves, memory.rows))})
        columns = [[row.ctypes.data, _holds(field)] for field, row in zip(memory.wanted, memory.rows)]
        self._checked = np.array([column for column in columns if column[1]], np.int64)

        header[circuit.SIZE], header[circuit.WHOLE] = memory.size, memory.stamps.dtype != float
        header[circuit.STAMPS], header[circuit.TIMES] = memory.stamps.ctypes.data, memory.times.ctypes.data
        for place, array in (
            (circuit.COLUMNS, self._checked),
            (circuit.STEPS, self._alarm.steps),
            (circuit.NODES, self._alarm.table),
        ):
            header[place : place + 2] = array.ctypes.data, len(array)
        unit, floats = UNITS[memory.clock.unit], header.view(float)
        floats[circuit.SECONDS], floats[circuit.PER_SECONDS] = unit.numerator, unit.denominator
        floats[circuit.DECIMALS] = memory.kept_clock().decimal_scale()
        floats[circuit.PRECISION] = 2 * np.finfo(memory.precision).eps * float(unit)
        floats[circuit.STEP], floats[circuit.LONG] = step, LONG
        self._advance(self._address, memory.size, 0)
        self._point_at_cells()

    def _point_at_cells(self) -> None:
        memory = self._memory
        self._cells = [
            (memory.columns[field], _cells(field, memory.columns[field], memoryview(row), memory.codes))
            for field, row in zip(memory.wanted, memory.rows)
        ]
        self._stamps = memoryview(memory.stamps) if memory.clock.form == "numbers" else NOWHERE

    def _shut(self) -> None:
        self._is_shut, self._stamps = True, NOWHERE

    def _wake_at(self, time: float) -> None:
        self._header.view(float)[circuit.WAKE] = time

    @property
    def _now(self) -> float:
        return float(self._memory.times[self._memory.size - 1])

    @property
    def _shares_stamps(self) -> bool:
        return bool(self._header[circuit.SHARED])


@dataclass(frozen=True, slots=True)
class _Texts:
    row: Any
    codes: Mapping[str, int]

    def __setitem__(self, sample: int, text: str) -> None:
        self.row[sample] = self.codes[text]


@dataclass(frozen=True, slots=True)
class _Elements:
    """Takes one element of a vector."""

    row: Any
    index: int
    shape: tuple[int, ...]

    def __setitem__(self, sample: int, vector: Any) -> None:
        if (len(vector),) != self.shape:
            raise ValueError
        self.row[sample] = vector[self.index]


def _cells(field: Field, title: str, row: memoryview, codes: Mapping[str, int]) -> Any:
    cells = _Texts(row, codes) if field.signal.type == "text" else row
    is_whole = field.signal.shape and not title.rstrip().endswith("]")
    return _Elements(cells, field.index, field.signal.shape) if is_whole else cells


def _holds(field: Field) -> int:
    return circuit.HELD * field.signal.hold | circuit.TRUTH * (field.signal.type == "boolean")


def _is_plain(row: Any, shape: tuple[int, ...]) -> bool:
    return type(row) is np.ndarray and row.shape == shape and row.dtype.kind in "fiub"

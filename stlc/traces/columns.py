"""Which column of a table is the time, and which holds each of a mission's variables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from stlc.errors import StlcError
from stlc.ir.expr import Expr, var
from stlc.ir.problem import Problem, Signal
from stlc.traces.tables import TIME_NAMES, Table, loosely, quoted


@dataclass(frozen=True)
class Field:
    """One element of a declared signal, state or input."""

    signal: Signal
    index: int
    label: str  # `x`, `p[0]`

    @property
    def whole(self) -> str:
        """The name of a column that holds every element."""
        return self.signal.column or self.signal.name

    @property
    def column(self) -> str:
        return self.whole + self.label.removeprefix(self.signal.name)


def fields(problem: Problem) -> dict[Expr, Field]:
    """Everything that a trace may hold, by its variable."""
    found = {}
    for kind, group in (("state", problem.states), ("input", problem.inputs), ("signal", problem.signals)):
        for each in group:
            signal = each if isinstance(each, Signal) else Signal(each.name, each.shape, each.offset)
            for index, label in enumerate(each.labels):
                found[var(kind, each.offset + index)] = Field(signal, index, label)
    return found


def locate(tables: Sequence[Table], field: Field) -> tuple[int, int]:
    """The table and column of a field. `from "gps.z"` picks column `z` of the file `gps.csv`."""
    for name in dict.fromkeys([field.column, field.whole]):
        found = [(owner, table.find(name)) for owner, table in enumerate(tables)]
        if all(position is None for _, position in found):
            found = [(o, t.find(name.removeprefix(f"{Path(t.name).stem}."))) for o, t in enumerate(tables)]
        matches = [(owner, position) for owner, position in found if position is not None]
        if len(matches) == 1:
            return matches[0]
        if matches:
            first, second = (tables[owner].name for owner, _ in matches[:2])
            raise StlcError(
                f"both {first} and {second} have a column {quoted(name)}; choose one with "
                f'`signal {field.signal.name} from "{Path(first).stem}.{field.whole}"`'
            )
    header = [title.strip() for table in tables for title in table.header]
    similar = [title for title in header if loosely(title).startswith(loosely(field.column))]
    if any("\ufffd" in title for title in header):
        advice = "the header is not UTF-8, so save the file in that encoding"
    elif close := get_close_matches(field.column, header, 1) or similar:
        advice = f'did you mean {quoted(close[0])}? `signal {field.signal.name} from "..."` names a column'
    else:
        advice = listing(header)
    raise StlcError(
        f"{' + '.join(table.name for table in tables)}: no column {quoted(field.column)}; {advice}"
    )


def listing(header: Sequence[str]) -> str:
    return f"the columns are {', '.join(map(quoted, header[:12]))}{', ...' * (len(header) > 12)}"


def implied_step(problem: Problem, table: Table, known: Mapping[Expr, Field]) -> float:
    """A mapping of nothing but a mission's own variables needs no time stamps. Zero for any other table."""
    own = {name for field in known.values() for name in (field.whole, field.column)}
    return problem.dt if table.is_mapping and own.issuperset(table.header) else 0.0


def time_column(table: Table, name: str | None, taken: Collection[int]) -> int | None:
    if name is not None:
        if (position := table.find(name)) is None:
            raise table.error(f"no time column {quoted(name)}; {listing(table.header)}")
        return position
    found = sorted(position for title in TIME_NAMES for position in table.alike.get(title, []))
    # `T` beside `time` is more likely a temperature.
    found = [p for p in found if p not in taken] or [p for p in found if table.header[p] != "T"]
    found = [p for p in found if table.header[p].strip() != "T"] or found
    if len(found) > 1:
        options = " and ".join(quoted(table.header[position]) for position in found)
        raise table.error(f"{options} could each be the time; choose one with --time")
    return found[0] if found else None

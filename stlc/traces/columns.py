"""Which table and column holds each of a mission's variables."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import takewhile

from stlc.errors import StlcError
from stlc.ir.expr import Expr, var
from stlc.ir.problem import Problem, Signal
from stlc.traces.tables import Table, listing, loosely, quoted

NAMED_TOPICS = 3  # a log of more is not named by each of its files
LONG_NAME = 200  # letters: a field of a ROS message may lie deep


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


def possible_titles(wanted: Iterable[Field]) -> set[str]:
    """Each field's column, with and without what may be a topic's name before a dot."""
    titles = set()
    for field in wanted:
        parts = field.column.split(".")
        titles |= {field.label, *(".".join(parts[first:]) for first in range(len(parts)))}
    return titles


def is_trajectory(table: Table, problem: Problem, known: Collection[Field]) -> bool:
    """Whether `solve` wrote the table. It names a signal's column after the signal, and not by its `from`."""
    if not problem.states or not any(signal.column for signal in problem.signals):
        return False
    names = {field.signal.name for field in known}
    labels = {field.label for field in known}
    return set(table.header) in ({"t", *names}, {"t", *labels})


def by_own_name(field: Field) -> Field:
    return replace(field, signal=replace(field.signal, column=None))


def log_name(tables: Sequence[Table]) -> str:
    """For headings and errors."""
    names = [table.source for table in tables]
    if len(names) <= NAMED_TOPICS or (len(set(names)) == 1 and tables[0].source != tables[0].name):
        return " + ".join(dict.fromkeys(names))
    shared = _common_prefix(names)
    return f"{shared}{'' if shared == names[0] else '*'} ({len(names)} topics)"


def locate(tables: Sequence[Table], field: Field, notes: list[str]) -> tuple[int, int]:
    """The table and column of a field. `from "gps.z"` picks `z` of `gps.csv`, or of `log7_gps_0.csv`.

    Among the instances of one topic it picks number 0, as PX4's tools do, and adds to `notes`.
    """
    for name in dict.fromkeys([field.column, field.whole]):
        named = _in_named_topic(tables, name, _topics_called)
        anywhere = [] if named else _with_column(tables, range(len(tables)), name)
        matches = named or anywhere or _in_named_topic(tables, name, _files_named)
        if len(matches) == 1:
            return matches[0]
        if not matches:
            continue
        names = _topic_names(tables)
        by_topic = {names[owner]: (owner, position) for owner, position in matches}
        first = min(by_topic)
        instances = all(re.fullmatch(rf"{re.escape(first[:-1])}\d+", topic) for topic in by_topic)
        if anywhere or len(by_topic) < len(matches) or not (instances and first.endswith("_0")):
            raise _ambiguous(tables, field, matches)
        notes.append(f"`{field.signal.name}` is read from {quoted(first)}, of {len(matches)} instances")
        return by_topic[first]
    raise _missing(tables, field)


def _with_column(tables: Sequence[Table], owners: Iterable[int], name: str) -> list[tuple[int, int]]:
    found = ((owner, tables[owner].find(name)) for owner in owners)
    return [(owner, position) for owner, position in found if position is not None]


def _in_named_topic(
    tables: Sequence[Table], name: str, candidates: Callable[[Sequence[Table], str], list[list[int]]]
) -> list[tuple[int, int]]:
    for dot in re.finditer(r"\.", name):
        topic, column = name[: dot.start()], name[dot.end() :]
        for owners in candidates(tables, topic):
            if matches := _with_column(tables, owners, column):
                return matches
    return []


def _topics_called(tables: Sequence[Table], topic: str) -> list[list[int]]:
    """Of a recording. A topic whose name only ends so is another one."""
    return [[owner for owner, table in enumerate(tables) if topic in table.aliases]]


def _files_named(tables: Sequence[Table], topic: str) -> list[list[int]]:
    """From the closest match to the loosest: a file's name, all of it that is its own, and its end."""
    stems = {owner: table.topic for owner, table in enumerate(tables) if not table.aliases}
    name = rf"{re.escape(topic)}(_\d+)?"  # exporters number the instances of a topic
    patterns = [re.escape(topic), re.escape(_shared_start(stems.values())) + name, rf"(.*[\W_])?{name}"]
    return [[owner for owner, stem in stems.items() if re.fullmatch(each, stem)] for each in patterns]


def _shared_start(stems: Iterable[str]) -> str:
    """In whole words."""
    return re.sub(r"[^\W_]*$", "", _common_prefix(stems))


def _common_prefix(texts: Iterable[str]) -> str:
    agreeing = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts))
    return "".join(letters[0] for letters in agreeing)


def _topic_names(tables: Sequence[Table]) -> list[str]:
    shared = _shared_start(table.topic for table in tables)
    return [table.topic if table.aliases else table.topic.removeprefix(shared) for table in tables]


def signal_names(tables: Sequence[Table]) -> list[list[str]]:
    """For each table, its columns as `from` names them: with the topic, unless the title is enough."""
    titles = [[title.strip() for title in table.header if title.strip()] for table in tables]
    uses = Counter(title for own in titles for title in own)
    instances = Counter(alias for table in tables for alias in set(table.aliases))
    names = []
    for table, topic, own in zip(tables, _topic_names(tables), titles):
        if table.short_name and instances[table.short_name] == 1:
            topic = table.short_name
        names.append([f"{topic}.{title}" if table.short_name or uses[title] > 1 else title for title in own])
    return names


def _ambiguous(tables: Sequence[Table], field: Field, matches: Sequence[tuple[int, int]]) -> StlcError:
    names = _topic_names(tables)
    topics = [names[owner] for owner, _ in matches]
    rest = f" and {len(topics) - NAMED_TOPICS} more" if len(topics) > NAMED_TOPICS else ""
    owner, position = matches[0]
    title = tables[owner].header[position].strip()
    whole = title.removesuffix(field.label.removeprefix(field.signal.name))
    return StlcError(
        f"{log_name(tables)}: the topics {', '.join(map(quoted, topics[:NAMED_TOPICS]))}{rest} each have a "
        f'column {quoted(title)}; choose one, as in `signal {field.signal.name} from "{topics[0]}.{whole}"`'
    )


def _missing(tables: Sequence[Table], field: Field) -> StlcError:
    titles = [title.strip() for table in tables for title in table.header]
    for table in tables:
        if table.fault and any(field.column.startswith(f"{alias}.") for alias in table.aliases):
            return table.error(table.fault)
    is_recording = any(table.aliases for table in tables)
    if is_recording:
        options = [name for names in signal_names(tables) for name in names]
    elif len(tables) > 1 and "." in field.column:
        topics = zip(_topic_names(tables), tables)
        options = [
            *titles,
            *(f"{topic}.{title.strip()}" for topic, table in topics for title in table.header),
        ]
    else:
        options = titles
    nearest = _nearest(field.column, options)
    if is_recording:
        guess = f"did you mean {quoted(nearest, LONG_NAME)}? " if nearest else ""
        advice = f'{guess}`stlc signals` lists the names for `signal {field.signal.name} from "..."`'
        return StlcError(f"{log_name(tables)}: no signal {quoted(field.column, LONG_NAME)}; {advice}")
    if nearest:
        advice = f'did you mean {quoted(nearest)}? `signal {field.signal.name} from "..."` names a column'
    elif not field.column.isascii() and any(table.encoding == "cp1252" for table in tables):
        advice = "if the file is not in Windows-1252, save it as UTF-8"
    elif any("\ufffd" in title for title in titles):
        advice = "the header is not in UTF-8, so save the file in that encoding"
    else:
        advice = listing(list(dict.fromkeys(titles)))
    return StlcError(f"{log_name(tables)}: no column {quoted(field.column)}; {advice}")


def _nearest(name: str, options: Sequence[str]) -> str | None:
    """One that has all of a name's parts with more between them, or a misspelling, or one that begins so."""
    parts = re.compile(r"(.*\.)?" + r"\.(.*\.)?".join(map(re.escape, name.split("."))))
    longer = sorted(filter(parts.fullmatch, options), key=len)
    begun = [title for title in options if loosely(title).startswith(loosely(name))]
    return next(iter(longer or get_close_matches(name, options, 1) or begun), None)

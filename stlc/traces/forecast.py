"""The data of `solve --data`: a trace of a mission's signals, placed on the mission's own time axis.

A mission does not declare its unit of time, so nothing is converted. Rows that fit the horizon
only in another unit are refused.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from stlc.errors import StlcError
from stlc.ir.forecast import Forecast
from stlc.ir.problem import Problem
from stlc.traces.log import Log
from stlc.traces.reading import read_log
from stlc.traces.silences import median_step
from stlc.traces.stamps import Clock
from stlc.traces.tables import quoted

UNIT_RATIOS = (60, 1000, 1440, 3600, 86400)  # between the usual units of time
STATED_HORIZONS = 2  # a unit that the file states is taken for the mission's if its rows span no more
MANY_HORIZONS = 50  # rows that span more draw a warning


def read_forecast(problem: Problem, source: Any) -> Forecast:
    """Every signal over the horizon. `source` is a path, a mapping of arrays or a data frame."""
    log, values = _read(problem, source)
    times = _mission_times(problem, log.only_topic().clock)
    _check_unit(problem, log, times, values)
    _check_end(problem, log, times)
    return _changes(problem, log, times, values, problem.times[-1])


def read_outlook(problem: Problem, source: Any, now: float) -> Forecast:
    """The same for a controller, whose stamps count from its first call. They must cover the time `now`.

    A mapping with one value for each signal, and no time, holds from now on.
    """
    shapes = {signal.column or signal.name: signal.shape for signal in problem.signals}
    if isinstance(source, Mapping) and {name: np.shape(source[name]) for name in source} == shapes:
        source = {"t": [now]} | {name: [value] for name, value in source.items()}
    log, values = _read(problem, source)
    clock = log.only_topic().clock
    times = clock.stamps.astype(float) if not _counts_seconds(clock) else clock.seconds()
    is_held = all(field.signal.hold for field in log.fields.values())
    slack = problem.dt / 100
    if len(times) > 1 and (
        times[0] > now + slack or (times[-1] + _row_step(times) < now - slack and not is_held)
    ):
        raise StlcError(
            f"{log.name}: its rows run from t = {times[0]:g} to {times[-1]:g}, and it is now t = {now:g}. "
            "Count the time from the controller's first call"
        )
    return _changes(problem, log, np.append(0, times[1:]), values, np.inf)


def _read(problem: Problem, source: Any) -> tuple[Log, np.ndarray]:
    """The log, and a row for each signal."""
    if isinstance(source, list | tuple):
        raise StlcError("the data must be one trace, not a list")
    log = read_log(problem, source, problem.w)
    if log.batch is not None:
        raise StlcError(f"{log.name}: the data must be one trace, not a batch")
    topic = log.only_topic()
    return log, np.array([topic.rows[label] for label in log.fields]).reshape(-1, len(topic.times))


def _changes(problem: Problem, log: Log, times: np.ndarray, values: np.ndarray, end: float) -> Forecast:
    # Of the rows that share a time, or that lie before time 0, the last is the one in force.
    starts = np.maximum(times, 0.0)
    in_force = np.append(starts[1:] > starts[:-1], True)
    rows = np.flatnonzero(in_force & (starts <= end))
    _check_values(problem, log, values, rows)

    changed = (values[:, rows[1:]] != values[:, rows[:-1]]).any(axis=0)
    rows = rows[np.append(True, changed)]
    return Forecast(starts[rows], np.ascontiguousarray(values[:, rows]))


def _mission_times(problem: Problem, clock: Clock) -> np.ndarray:
    """The first row is time 0, unless its stamp is negative. A time within rounding of a sample is on it."""
    if not _counts_seconds(clock):
        clock = replace(clock, unit="s")  # the numbers as they are written
    own_time = clock.stamps[0] < 0 and not clock.form.endswith("dates")
    times = clock.in_seconds(clock.stamps.astype(float)) if own_time else clock.seconds()
    slack = min(clock.in_seconds(clock.error) + 1e-9 * problem.times[-1], problem.dt / 100)
    nearest = np.round(times / problem.dt) * problem.dt
    return np.where(abs(times - nearest) <= slack, nearest, times)


def _counts_seconds(clock: Clock) -> bool:
    return clock.form != "numbers" or clock.basis == "since 1970"


def _row_step(times: np.ndarray) -> float:
    """The median step between rows, and infinity if there is only one."""
    return median_step(times) or np.inf


def _check_unit(problem: Problem, log: Log, times: np.ndarray, values: np.ndarray) -> None:
    """Stamps in a smaller unit than the mission's would otherwise be read without any fault."""
    horizon = problem.times[-1]
    ahead = times[times > 0]
    if not len(ahead) or (values == values[:, :1]).all():
        return
    span = f"{log.name}: its rows reach t = {times[-1]:g}, and the horizon is {horizon:g}"
    advice = "give the time as numbers, in the mission's own unit"
    clock = log.topics[0].clock
    if _counts_seconds(clock):
        advice = f"dates count in seconds, so {advice}"

    if clock.basis == "stated" and not _counts_seconds(clock) and times[-1] > STATED_HORIZONS * horizon:
        raise StlcError(
            f"{span}. The file's unit of time is {quoted(clock.unit)}, and a mission does not declare its "
            "own. If that is the same, title the column just `t`; if not, convert the times to it"
        )
    if ahead[0] > horizon:
        raise StlcError(
            f"{span}, which ends before the next row, at t = {ahead[0]:g}. The unit of time is the "
            f"likely cause: {advice}. If one row is meant to hold throughout, keep only that row"
        )
    for ratio in UNIT_RATIOS:
        if times[-1] <= ratio * horizon <= times[-1] + _row_step(times):
            raise StlcError(
                f"{span}, which is {ratio} times less. The unit of time is the likely cause: {advice}. "
                "If the unit is right, leave out the rows past the horizon"
            )
    if times[-1] > MANY_HORIZONS * horizon:
        warnings.warn(f"{span}; if that is not meant, {advice}", stacklevel=2)


def _check_end(problem: Problem, log: Log, times: np.ndarray) -> None:
    """The last row holds for one more step, or for ever if the signal is `hold`."""
    horizon = problem.times[-1]
    end = times[-1] + _row_step(times)
    if end >= horizon - problem.dt / 100:
        return
    for field in log.fields.values():
        if not field.signal.hold:
            raise StlcError(
                f"{log.name}: the last row, at t = {times[-1]:g}, holds until t = {end:g}, and the "
                f"horizon is {horizon:g}. Check the unit of time and add rows, or declare "
                f"`signal {field.signal.name} hold` to keep the last value on purpose"
            )


def _check_values(problem: Problem, log: Log, values: np.ndarray, rows: np.ndarray) -> None:
    missing = np.argwhere(~np.isfinite(values[:, rows]))
    if len(missing):
        index, row = missing[0]
        field = list(log.fields.values())[index]
        advice = "" if field.signal.hold else f", or declare `signal {field.signal.name} hold`"
        raise StlcError(
            f"{log.name}, column {quoted(field.column)}: no finite value at time "
            f"{log.topics[0].clock.logged(rows[row])}; fill it in{advice}"
        )

"""`stlc check --follow`: a log that is still being written."""

import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from stlc.errors import StlcError
from stlc.frontend.render import printable
from stlc.ir.problem import Problem
from stlc.monitor.live.stream import Stream, Violation
from stlc.monitor.results import CheckResult, Unreadable
from stlc.report.verdicts import failure, painted
from stlc.traces import following
from stlc.traces.columns import fields, possible_titles
from stlc.traces.timing import TimeOptions

STANDARD_INPUT = Path("-")


def follow(problem: Problem, path: Path, timing: TimeOptions, as_json: bool) -> CheckResult | Unreadable:
    """Print each violation when it is certain, until the input ends or Ctrl-C. Then give the result."""
    name = "standard input" if path == STANDARD_INPUT else str(path)
    stream = Stream(problem, timing, partial(_print, err=as_json))
    titles = possible_titles(fields(problem).values())
    try:
        with ExitStack() as stack, suppress(KeyboardInterrupt):
            # A service manager ends it as Ctrl-C does.
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt))
            file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            for table in following.tables(name, file, path != STANDARD_INPUT, titles, timing.time):
                with suppress(following.NoRows):
                    stream.extend(table)
        return stream.close().without_samples()
    except StlcError as error:
        return Unreadable(name, str(error))


def _interrupt(number: int, frame: Any) -> None:
    """Through the handler of Ctrl-C, which may wait until a batch is in. A background job has none."""
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def _print(violation: Violation, err: bool) -> None:
    reasons: Sequence[str] = list(map(failure, violation.evidence))
    click.echo(f"{printable(violation.task)} {painted('violated')}: {printable('; '.join(reasons))}", err=err)

"""The `stlc` command. Each subcommand is a module that is imported only when it runs."""

import gc
import io
import os
import sys
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from stlc._util.background import exit_without_waiting
from stlc.errors import MissionError, StlcError

# The module stlc/cli/NAME.py holds each one as `command`.
COMMANDS = {
    "solve": "Find a plan for a mission.",
    "check": "Check traces against a spec, or the spec on its own.",
    "signals": "List the signals in a log.",
    "lint": "Report errors and likely mistakes.",
    "fmt": "Format mission files.",
    "compare": "Solve a mission with several methods, side by side.",
    "simulate": "Run a saved solution on the plant, with noise.",
    "export": "Write a saved solution's policy as C.",
    "falsify": "Search for a run that violates a task.",
    "train": "Learn a guidance network.",
    "sweep": "Solve over seeds and parameter values.",
    "apprentice": "Learn a reward and a policy from demonstrations.",
    "example": "Start from a bundled mission.",
    "lsp": "Run the language server.",
}


def import_quickly(name: str) -> Any:
    gc.disable()  # modules live to the end, so searching them for garbage only slows a short command
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


class Unloaded(click.Command):
    """Stands for a command in `--help` and in completion, and imports it when it is to run."""

    def make_context(self, *args: Any, **extra: Any) -> click.Context:
        return import_quickly(f"stlc.cli.{self.name}").command.make_context(*args, **extra)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def main(self, *args: Any, **extra: Any) -> Any:
        try:
            return super().main(*args, **extra)
        except SystemExit as ending:
            if isinstance(ending.code, int):
                exit_without_waiting(ending.code)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, and turn what stops it into a message and an exit status."""
        _prepare_streams()
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                try:
                    return super().invoke(ctx)
                finally:
                    if not sys.stdout.closed:
                        sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
            ctx.exit(141)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(130)
        except (StlcError, OSError, MemoryError) as error:
            report(error)
            ctx.exit(2)
        except click.ClickException as error:
            shown = io.StringIO()
            error.show(shown)
            click.echo(_printable_lines(shown.getvalue()), err=True, nl=False)  # it may quote a file's name
            ctx.exit(error.exit_code)
        except click.exceptions.Exit, SystemExit:
            raise
        except BaseException as error:  # a panic in polars is no `Exception`
            _report_internal(error)
            ctx.exit(2)  # Python's own status would be 1, which says that the answer is no


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(_printable_lines(f"warning: {message}"), err=True)


def _report_internal(error: BaseException) -> None:
    import traceback

    if os.environ.get("STLC_TRACEBACK"):
        click.echo(_printable_lines("".join(traceback.format_exception(error))), err=True)
    summary = f"{type(error).__name__}: {error}".splitlines()[0][:200]
    click.echo(_printable_lines(f"internal error: {summary}"), err=True)
    click.echo("This is a fault in stlc. Set STLC_TRACEBACK=1 to see where it arose.", err=True)


def _printable_lines(text: str) -> str:
    from stlc.frontend.render import printable

    return "\n".join(map(printable, text.split("\n")))


def _prepare_streams() -> None:
    """Text goes nowhere if a stream is closed, and is escaped where its encoding lacks a letter."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")


def report(error: Exception) -> None:
    """Write an error to standard error."""
    from stlc.frontend import render

    match error:
        case MissionError():
            text = "\n\n".join(map(render.full, error.diagnostics))
        case OSError(filename=path, strerror=reason) if path and reason:
            text = render.printable(f"error: {path}: {reason}")
        case MemoryError():
            text = "error: out of memory"
        case _:
            text = _printable_lines(f"error: {error}")
    click.echo(text, err=True)


@click.group(
    cls=Commands,
    commands=[Unloaded(name, short_help=summary) for name, summary in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="stlc", prog_name="stlc", message="%(prog)s %(version)s")
def main() -> None:
    """A compiler, solver and monitor for Signal Temporal Logic.

    Exit status: 0 all is well, 1 the answer is no, 2 the command could not do its job.
    """

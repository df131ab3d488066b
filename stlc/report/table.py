"""Tables in the terminal.

rich's would fold cells to the terminal's width, which breaks `grep` and `cut`, and take 40 ms to import.
"""

from collections.abc import Container, Sequence

import click

from stlc.frontend.render import display_width


def aligned(rows: Sequence[Sequence[str]], left: Container[int] = (0,), indent: str = "  ") -> list[str]:
    """A line for each row. Columns are flush right, but for those in `left`. Cells may hold colours."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths)):
            padding = " " * (width - _width(cell))
            cells.append(cell + padding if column in left else padding + cell)
        lines.append((indent + "  ".join(cells)).rstrip())
    return lines


def _width(cell: str) -> int:
    return display_width(click.unstyle(cell))

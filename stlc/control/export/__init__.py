"""A policy as C99 that allocates nothing and needs only `math.h`.

operations  the policy's graph -> statements
*.in        the rest: the header, the clock and the memory as `policy.Policy` has them, and the lookups
"""

import textwrap
from collections.abc import Iterable
from importlib.resources import files
from string import Template

import numpy as np

from stlc.control.export.operations import literal, statements
from stlc.control.policy import CLOCK_ROUNDING, JITTER, Policy
from stlc.ir.expr import TIME, Expr, variables, walk
from stlc.ir.operators import OPERATORS

FILES = ("policy.h", "policy.c")
COMMENT_SAFE = set("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 _.,:;()[]=+-'%")


def to_c(policy: Policy, remarks: Iterable[str] = ()) -> dict[str, str]:
    """The text of each of `FILES`. `remarks` are lines of any text, for the header's first comment."""
    graph = policy.graph
    header = _template("policy.h").substitute(
        remarks="".join(f" * {_as_comment(line)}\n" for line in remarks),
        states=policy.states,
        inputs=policy.inputs,
        memories=len(graph.next_step),
        step=literal(policy.dt),
        horizon=literal(policy.horizon),
    )
    nodes = walk(graph.outputs)
    fields = {expr: f"data_{number}" for number, expr in enumerate(e for e in nodes if e.op == "data")}
    lookups = {entry.lookup[0].name for e in nodes if (entry := OPERATORS.get(e.op)) and entry.lookup}
    arrays = {"table": policy.table.T, "planned_memory": policy.planned_memory}
    arrays["signal_times"] = policy.forecast.times if policy.forecast else np.zeros(1)
    arrays["signal_values"] = policy.forecast.values.T if policy.forecast else np.zeros((1, 0))
    arrays |= {name: leaf.data.memory for leaf, name in fields.items()}
    source = _template("policy.c").substitute(
        jitter=literal(JITTER),
        clock_rounding=literal(CLOCK_ROUNDING),
        arrays="\n".join(_array(name, values) for name, values in arrays.items()),
        lookups="".join(_template(f"{name}.c").template + "\n" for name in sorted(lookups)),
        operations=textwrap.indent("\n".join(statements(graph.outputs, _leaves(policy) | fields)), "    "),
    )
    return dict(zip(FILES, (header, source)))


def _leaves(policy: Policy) -> dict[Expr, str]:
    """How the C function `evaluate` reads each leaf."""
    graph = policy.graph
    arrays = {
        "x": variables("state", graph.state_count),
        "recalled": graph.memories,
        "row": graph.columns,
        "signals": variables("signal", graph.signal_count),
    }
    found = {leaf: f"{name}[{place}]" for name, leaves in arrays.items() for place, leaf in enumerate(leaves)}
    return found | {TIME: "t"} | dict(zip(graph.constants, map(literal, policy.constants.tolist())))


def _array(name: str, values: np.ndarray) -> str:
    def listed(numbers: np.ndarray) -> str:
        cells = list(map(literal, numbers.tolist())) or ["0.0"]  # C has no empty arrays
        return ",\n     ".join(", ".join(cells[at : at + 4]) for at in range(0, len(cells), 4))

    sizes = "".join(f"[{max(size, 1)}]" for size in values.shape)
    body = listed(values) if values.ndim == 1 else ",\n    ".join(f"{{{listed(row)}}}" for row in values)
    return f"static const double {name}{sizes} = {{\n    {body}\n}};\n"


def _as_comment(text: str) -> str:
    """With nothing that could end a comment, start one, form a trigraph or join two lines."""
    return "".join(each if each in COMMENT_SAFE else f"<U+{ord(each):04X}>" for each in text)


def _template(name: str) -> Template:
    return Template(files(__package__).joinpath(f"{name}.in").read_text("ascii"))

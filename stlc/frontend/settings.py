"""The `solver` block: what each setting accepts."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from stlc.frontend import diagnostics
from stlc.frontend.syntax import Node, quote, string_value
from stlc.frontend.values import Value
from stlc.ir.problem import Settings

SETTINGS = tuple(field.name for field in fields(Settings))
CHOICES = {
    "method": ("auto", "pi2", "gpi2", "agpi2", "nlp", "milp", "mpc"),
    "guidance": ("simple", "improved", "linear", "none"),
    "steering": ("prac", "aug"),
    "metric": ("traditional", "ag", "smooth"),
    "nesterov": ("true", "false"),
}
_POSITIVE = ("above 0", lambda x: x > 0)
_RANGES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "iterations": ("from 0 to 1,000,000,000", lambda x: 0 <= x <= 1e9),
    "samples": ("from 1 to 1,000,000,000", lambda x: 1 <= x <= 1e9),
    "elite": ("above 0 and at most 1", lambda x: 0 < x <= 1),
    "success": ("above 0 and at most 1", lambda x: 0 < x <= 1),
    "adaptation": ("from 0 to 1", lambda x: 0 <= x <= 1),
    "min_covariance": ("at least 0", lambda x: x >= 0),
    "regularization": ("at least 0", lambda x: x >= 0),
}


def choice(node: Node, what: str, options: tuple[str, ...]) -> str:
    word = string_value(node) if node.kind == "string" else quote(node, 40)
    if word not in options:
        raise diagnostics.unknown_choice(node.span, word, what, options)
    return word


def setting(key: Node, node: Node, evaluate: Callable[[Node], Value]) -> Any:
    name = choice(key, "a setting", SETTINGS)
    if name in CHOICES:
        word = choice(node, f"a value of `{name}`", CHOICES[name])
        return {"true": True, "false": False}.get(word, word)
    value, what = evaluate(node), f"`{name}`"
    if name == "penalty":
        if value.shape != (2,):
            raise value.wrong_shape("`[first, last]`")
        if (ends := value.constant(what)).min() < 0:
            raise diagnostics.bad_value(node.span, what, "at least 0")
        return tuple(ends.tolist())
    number = value.whole(what) if name in ("iterations", "samples") else value.scalar(what)
    wanted, accepts = _RANGES.get(name, _POSITIVE)
    if not accepts(number):
        raise diagnostics.bad_value(node.span, what, wanted)
    return number

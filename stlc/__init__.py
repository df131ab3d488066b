"""stlc: a compiler, solver and monitor for Signal Temporal Logic."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stlc.errors import MissionError, StlcError

if TYPE_CHECKING:
    from stlc.api import Mission, load, parse
    from stlc.apprentice.apprenticeship import load_reward
    from stlc.solution import Solution, load_solution

__all__ = [
    "Mission",
    "MissionError",
    "Solution",
    "StlcError",
    "load",
    "load_reward",
    "load_solution",
    "parse",
]
_HOMES = {
    "load_reward": "stlc.apprentice.apprenticeship",
    "Solution": "stlc.solution",
    "load_solution": "stlc.solution",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `lint` and `--help` load nothing heavy."""
    if name not in __all__:
        raise AttributeError(f"module 'stlc' has no attribute {name!r}")
    return getattr(import_module(_HOMES.get(name, "stlc.api")), name)

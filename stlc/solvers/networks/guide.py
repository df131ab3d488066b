"""A trained guidance network, and its file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stlc._util.files import stored_arrays, to_npz, write_whole
from stlc._util.inputs import InputFiles, spare_inputs
from stlc.errors import StlcError
from stlc.ir.expr import Expr
from stlc.ir.problem import Problem, labels
from stlc.solvers.networks.network import Network

FORMAT = 1


@dataclass(frozen=True, eq=False)
class GuideNetwork:
    """Gives the inputs from the states, each predicate's robustness, and its funnel's coming lower bounds."""

    network: Network
    states: tuple[str, ...]  # each element's label
    inputs: tuple[str, ...]
    predicates: tuple[str, ...]
    ahead: tuple[float, ...]  # the times from now at which it sees the funnels
    seen: np.ndarray  # the lowest and highest value of each bound in training; it sees none outside them
    input_files: InputFiles = ()  # that it was trained from, which `save` never replaces

    def expressions(self, problem: Problem, values: Sequence[Expr], bounds: Sequence[Expr]) -> list[Expr]:
        clipped = [bound.at_least(low).at_most(high) for bound, low, high in zip(bounds, *self.seen)]
        return self.network.expressions([*problem.x, *values, *clipped])

    def check(self, problem: Problem) -> None:
        """Refuse a mission that it was not made for."""
        for kind in ("states", "inputs"):
            if (made := getattr(self, kind)) != (wanted := labels(getattr(problem, kind))):
                raise StlcError(
                    f"the guidance network was trained for the {kind} {', '.join(made)}, "
                    f"but this mission has {', '.join(wanted) or 'none'}"
                )

    def arrays(self) -> dict[str, Any]:
        return {name: np.array(getattr(self, name)) for name in _PARTS} | self.network.arrays()

    def save(self, path: str | os.PathLike[str], **training: Any) -> None:
        """Write the file that docs/guidance.md describes. `training` makes it a checkpoint."""
        arrays = self.arrays() | {f"training.{name}": value for name, value in training.items()}
        spare_inputs([path], self.input_files)
        write_whole({Path(path): to_npz(arrays, FORMAT)})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> GuideNetwork:
        """Raises ValueError, LookupError or TypeError on arrays that are not a guide's."""
        network, seen = Network.from_arrays(arrays), arrays["seen"].astype(float)
        states, inputs, predicates = (tuple(map(str, arrays[name])) for name in _PARTS[:3])
        ahead = tuple(map(float, arrays["ahead"]))
        bounds = len(ahead) * len(predicates)
        fits = (network.sizes[0], network.sizes[-1]) == (len(states) + len(predicates) + bounds, len(inputs))
        finite = np.isfinite([*seen.flat, *ahead]).all() and min(ahead) >= 0 and network.spread.all()
        if not (fits and finite and seen.shape == (2, bounds)):
            raise ValueError("its parts do not fit together")
        return cls(network, states, inputs, predicates, ahead, seen)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GuideNetwork) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    @cached_property
    def fingerprint(self) -> bytes:
        """The same for networks that compile to the same kernel."""
        return b"".join(part.tobytes() for part in self.arrays().values())


_PARTS = ("states", "inputs", "predicates", "ahead", "seen")


def opened_guide(path: Path) -> Any:
    return stored_arrays(path, "guidance network", FORMAT)


def load_guide(path: str | os.PathLike[str]) -> GuideNetwork:
    """Open what `stlc train` or `Mission.train` wrote."""
    with opened_guide(Path(path)) as arrays:
        return GuideNetwork.from_arrays(arrays)

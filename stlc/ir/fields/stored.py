"""Fields as named arrays, for the files that hold expressions."""

from collections.abc import Mapping, Sequence

import numpy as np

from stlc.ir.fields.field import Field
from stlc.ir.fields.outline import OccupancyMap, Outline, Polygon
from stlc.ir.fields.table import Table

_KINDS: dict[str, type[Field]] = {"table": Table, "polygon": Polygon, "map": OccupancyMap}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def to_arrays(fields: Sequence[Field]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for index, field in enumerate(fields):
        own = {"kind": np.array(_NAMES[type(field)]), **field.arrays}
        arrays |= {f"data.{index}.{name}": array for name, array in own.items()}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray], index: int) -> Field:
    """Raises ValueError, TypeError or KeyError on arrays that are not a field's."""
    prefix = f"data.{index}."
    own = {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
    return _KINDS[str(own.pop("kind"))](**own)


def check_operands(op: str, operands: Sequence[object]) -> None:
    """Machine code trusts a lookup's data to be of its kind, which a damaged file could get wrong."""
    kind = {"interp": Table, "distance": Outline}.get(op.partition("_")[0])
    numbers = operands[1:] if kind else operands
    misplaced = op == "element" or any(isinstance(operand, Field) for operand in numbers)
    if misplaced or (kind and not isinstance(operands[0], kind)):
        raise ValueError(f"`{op}` cannot take these operands")

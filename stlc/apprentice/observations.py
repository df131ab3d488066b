"""A Gymnasium observation as a flat array, and the spec's signals in it."""

from collections import Counter
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from stlc.errors import StlcError
from stlc.ir.expr import Expr
from stlc.ir.problem import Problem, Variable
from stlc.traces.columns import fields


class Element(NamedTuple):
    """One number of a flat observation."""

    key: str  # `obs`, `obs[2]`, or by its innermost key: `position[0]`
    path: str  # by all of its keys: `arm.position[0]`


def elements(space: spaces.Space, keys: tuple[str, ...] = ()) -> list[Element]:
    if isinstance(space, spaces.Dict):
        return [element for key, part in space.items() for element in elements(part, (*keys, str(key)))]
    if not isinstance(space, spaces.Box | spaces.Discrete):
        raise StlcError(
            f"a space must be a Box, a Discrete or, for observations, a Dict of them, not {space}"
        )
    *outer, innermost = keys or ("obs",)
    labels = Variable(innermost, space.shape or (), 0).labels
    return [Element(label, ".".join([*outer, label])) for label in labels]


def names(space: spaces.Space) -> list[str]:
    """Each number's key, or its path where that key occurs more than once."""
    found = elements(space)
    uses = Counter(name for element in found for name in {element.key, element.path})
    chosen = [element.key if uses[element.key] == 1 else element.path for element in found]
    repeated = [name for name, count in Counter(chosen).items() if count > 1]
    if repeated:
        raise StlcError(f"two parts of the observation are both called `{repeated[0]}`: rename a key")
    return chosen


def flatten(space: spaces.Space, observation: Any) -> np.ndarray:
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, observation[key]) for key, part in space.items()])
    return np.array(observation, float).ravel()


def bind(problem: Problem, space: spaces.Space) -> dict[Expr, int]:
    """Each state's and signal's place in the observation: by name or path, or in order if no name matches."""
    wanted = {leaf: field for leaf, field in fields(problem).items() if leaf.kind != "input"}
    observed = elements(space)
    offered = names(space)
    known = {name for element in observed for name in element}
    is_named = any(field.signal.column or field.column in known for field in wanted.values())
    if len(wanted) == len(observed) and not is_named:
        return {leaf: place for place, leaf in enumerate(wanted)}

    places = {element.path: place for place, element in enumerate(observed)}
    places |= {name: place for place, name in enumerate(offered)}
    for field in wanted.values():
        if field.column not in places:
            amount = "more than one" if field.column in known else "no"
            near = ", ".join(sorted(get_close_matches(field.column, offered, n=12, cutoff=0)))
            advice = f'it has {near}; `signal {field.signal.name} from "..."` names one'
            message = f"the observation has {amount} `{field.column}`"
            raise problem.error("unbound", message, field.signal.span, advice)
    return {leaf: places[field.column] for leaf, field in wanted.items()}

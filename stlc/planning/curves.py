"""A plan at every instant: one quartic Bézier curve for each column, over pieces that all columns share."""

from dataclasses import dataclass

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.integrator import Integrator
from stlc.runtime.bisection import CONTROLS
from stlc.runtime.stepping import ADAPTIVE, INTEGRATED, LOG_HEADER, SWITCHES

_LINE = np.linspace(0, 1, CONTROLS)
_LOGGED_CONTROLS, _LOGGED_ERROR = [0, 3, 4, 5, 1], 6  # among a logged state's seven numbers
INSTANT = 1e-10  # of a step: times that lie nearer than this are one


@dataclass(frozen=True, eq=False)
class Curve:
    """Times count in steps. A last, short piece holds the last sample."""

    times: np.ndarray  # (pieces + 1,)
    controls: np.ndarray  # (pieces, columns, control points)
    errors: np.ndarray  # by state: the integration's estimated errors, summed over the plan


def lines(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The control points of straight pieces."""
    return starts[..., None] + (ends - starts)[..., None] * _LINE


def curve_of(instance: Instance, integrator: Integrator, path: np.ndarray) -> Curve:
    """The integrator's own dense output. In a history, each sample holds until the next, as in a log."""
    model, mesh, dt = instance.model, instance.mesh, instance.problem.dt
    path = path[:, : len(model.system.leaves)]
    moving = model.continuous[: path.shape[1]]
    times = np.round(mesh.times[::2] / dt / INSTANT) * INSTANT
    controls = lines(path[:-1:2], np.where(moving, path[2::2], path[:-1:2]))
    errors = np.zeros(len(instance.problem.initial))

    parts = []
    if integrator.stepper.blocks[0, ADAPTIVE] and not all(model.system.straight):
        parts = _logged_parts(instance, integrator, path, errors)
    if any(len(own) != len(times) - mesh.first[instance.start] // 2 for own, _, _ in parts):
        times, controls = _on_union(times, controls, [own for own, _, _ in parts])
    now = np.searchsorted(times, instance.start - INSTANT / 2)
    for own, columns, logged in parts:
        controls[now:, columns] = (
            logged if len(own) == len(times) - now else resampled(own, logged, times[now:])
        )
    if now:
        controls[:now] = path[mesh.first[(times[:now] + INSTANT).astype(int)], :, None]
    times, controls = _with_memories(instance, path, times, controls)
    last = np.repeat(path[-1, None, :, None], CONTROLS, axis=2)
    return Curve(np.append(times, times[-1] + INSTANT), np.concatenate([controls, last]), errors)


def _logged_parts(
    instance: Instance, integrator: Integrator, path: np.ndarray, errors: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each block's times, columns and control points. Fills in `errors`."""
    stepper, problem = integrator.stepper, instance.problem
    width, entries = LOG_HEADER + 7 * int(stepper.blocks[:, INTEGRATED].max()), 0
    full = np.zeros((len(path), len(stepper.continuous)))
    full[:, : path.shape[1]] = path
    log = np.zeros((1, width))
    while len(log) <= entries or not entries:
        log = np.zeros((1 + max(entries, 2 * len(stepper.spans) * len(stepper.blocks)), width))
        integrator.roll(full, instance.start, log=log)
        entries = int(log[0, 0])
    log = log[1 : entries + 1]
    log = log[np.argsort(log[:, 0], kind="stable")] if len(stepper.blocks) > 1 else log
    parts = []
    for block, rows in enumerate(np.split(log, np.flatnonzero(np.diff(log[:, 0])) + 1)):
        count = stepper.blocks[block, INTEGRATED]
        states = rows[:, LOG_HEADER : LOG_HEADER + 7 * count].reshape(len(rows), count, 7)
        times = np.append(rows[:, 1] / problem.dt, problem.steps)
        # In a sliding mode the substeps' errors cancel, and only their typical size is left in each step.
        shares = np.where(rows[:, 2] * stepper.blocks[block, SWITCHES], 2 * np.diff(times), 1)
        columns = stepper.members[block, :count]
        errors[columns] = shares @ states[..., _LOGGED_ERROR]
        parts.append((times, columns, states[..., _LOGGED_CONTROLS]))
    return parts


def _with_memories(
    instance: Instance, path: np.ndarray, times: np.ndarray, controls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A memory follows its variable one step later. In the first step it holds the first sample's value."""
    model = instance.model
    sources: dict[int, int] = {}
    for value, memory in model.system.memories.items():
        source = model.columns.get(model.system.memories.get(value.args[0], value) if value.args else value)
        column = model.columns[memory]
        if source is not None and (model.continuous[source] or value.kind == "signal" or source in sources):
            sources[column] = source
        if column in sources:
            times, controls = _on_union(times, controls, [times[times < times[-1] - 1] + 1])
        later = np.searchsorted(times, 1 - INSTANT / 2)
        if column in sources and later < len(controls):
            controls[later:, column] = resampled(times, controls[:, [sources[column]]], times[later:] - 1)[
                :, 0
            ]
        controls[:later, column] = path[instance.mesh.first[1], column]
    return times, controls


def _on_union(
    times: np.ndarray, controls: np.ndarray, others: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    union = np.unique(np.round(np.concatenate([times, *others]) / INSTANT)) * INSTANT
    return union, resampled(times, controls, union)


def resampled(times: np.ndarray, controls: np.ndarray, finer: np.ndarray) -> np.ndarray:
    """The same curve over pieces that each lie within one of its own, by de Casteljau's algorithm."""
    piece = np.clip(np.searchsorted(times, (finer[:-1] + finer[1:]) / 2) - 1, 0, len(controls) - 1)
    length = np.maximum(times[piece + 1] - times[piece], 1e-300)
    end = np.clip((finer[1:] - times[piece]) / length, 1e-300, 1)[:, None, None]
    start = np.clip((finer[:-1] - times[piece]) / length, 0, 1)[:, None, None] / end
    points = controls[piece]
    for stage in range(1, CONTROLS):
        points[..., stage:] = points[..., stage - 1 : -1] + end * np.diff(points[..., stage - 1 :])
    for stage in range(1, CONTROLS):
        points[..., :-stage] += start * np.diff(points[..., : CONTROLS + 1 - stage])
    return points

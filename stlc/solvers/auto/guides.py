"""The feedback laws that guide a search: regulators on the plant's linear model at the start."""

from dataclasses import dataclass

import numpy as np

from stlc.planning.linear import regulator
from stlc.planning.run import Run
from stlc.planning.scales import Scales, scales_of

STIFFNESS = 4.0  # a guide saturates at a quarter of a state's scale
SETTLED = 150  # steps of the regulator's recursion


@dataclass(frozen=True)
class Guide:
    """u = feedforward + gains · (x − start), with knots of the feedforward drawn around `centre`."""

    gains: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    tracks: bool = False  # the states that the tasks speak of, so that its knots are waypoints


def guides_of(run: Run) -> list[Guide]:
    return run.compiled(Guide, lambda: derive(scales_of(run)))


def derive(scales: Scales) -> list[Guide]:
    """Track the rates of what the tasks speak of; or track that itself; or use no feedback."""
    problem, inputs, trim = scales.system.problem, scales.inputs, scales.trim
    count, tasked = len(problem.x), scales.tasked
    slope = scales.linearised(trim, scales.states) / scales.states[:, None] * scales.sizes
    slope = np.delete(slope[:count], range(count, len(scales.states)), axis=1)
    slopes = np.broadcast_to(slope, (min(problem.steps, SETTLED), *slope.shape))

    def tracking(tracked: np.ndarray, others: float) -> Guide:
        gains = regulator(slopes, np.where(tracked, STIFFNESS, others) ** 2, np.ones(len(inputs)))[0]
        gains[np.abs(gains) < 1e-6] = 0
        spread = np.maximum(0.6 * np.linalg.norm(gains[:, tracked], axis=1), 0.5) * inputs
        gains = gains * inputs[:, None] / scales.states[:count]
        aim = (scales.middle[:count] - problem.initial) * tracked
        return Guide(gains, trim - gains @ aim, spread, tracks=tracked is tasked)

    direct = Guide(np.zeros((len(inputs), count)), (trim + scales.input_middles) / 2, 0.6 * inputs)
    waypoints = [tracking(tasked, 1.0)] if tasked.any() else []
    return [direct, *waypoints] if tasked.all() else [tracking(~tasked, 1e-2), *waypoints, direct]

"""How fast a body can go, measured by driving the plant with constant inputs."""

from dataclasses import dataclass

import numpy as np

from stlc.planning.instance import Instance
from stlc.runtime import clause_values
from stlc.solvers.auto.routing.bodies import Bodies

DRIVES, DURATION = 16, 60  # rollouts, and the most steps in each
THROTTLES = (1.0, 0.3, 0.08)  # shares of each drive: a gentle one stops just short of a speed limit
BISECTIONS = 24
SLOWEST = 1e-3  # of a body's size in the whole horizon


@dataclass(frozen=True, eq=False)
class Speed:
    """The displacements that a body can make in one step, as a ball of some norm."""

    reach: np.ndarray  # along each axis
    norm: float = 2.0
    run_up: float = 0.0  # the steps that it takes to gain that speed

    def steps(self, displacements: np.ndarray) -> np.ndarray:
        """For each row."""
        return np.linalg.norm(displacements / self.reach, self.norm, axis=-1)


def measure_speeds(instance: Instance, bodies: Bodies) -> list[Speed]:
    """A drive counts until it breaks a limit that is not about where the body is."""
    limits, steps, trim = _Limits(instance, bodies), instance.problem.steps, instance.scales.trim
    drives, rest = _extreme_inputs(instance, limits), trim[instance.model.input_columns]
    if all(body.is_direct for body in bodies):
        paths = _driven(instance, drives, 1)
    else:
        drives = np.vstack([rest + share * (drives - rest) for share in THROTTLES])
        paths = _driven(instance, drives, min(steps, DURATION))
    kept = limits.kept(limits.on_states, paths.reshape(-1, paths.shape[2]))
    kept = np.logical_and.accumulate(kept.reshape(*paths.shape[:2], -1), axis=1)
    moves = np.nan_to_num(np.abs(np.diff(paths, axis=1)), posinf=0)
    speeds = []
    for body in bodies:
        columns = list(body.columns)
        slowest = SLOWEST * instance.scales.sizes[columns] / steps
        if body.is_direct:
            speeds.append(_without_inertia(moves[:, 0, columns], slowest))
        else:
            own = kept[..., limits.agent_of[columns]].all(axis=2)
            speeds.append(_with_inertia(moves[..., columns], own, slowest))
    return speeds


class _Limits:
    """The clauses that always hold and read no position."""

    def __init__(self, instance: Instance, bodies: Bodies) -> None:
        model, table = instance.model, instance.model.clauses
        self._clauses, self._table = table, table.table(instance.scalars.copy())
        always = [
            each for each in model.requirements.invariants if each.kind != "level" and not each.window.start
        ]
        numbers = np.array([number for each in always for number in each.clauses], np.int64)
        numbers = numbers[~(bodies.is_positional | table.is_decided | table.is_equality)[numbers]]
        reads_states = table.reading(np.arange(len(model.columns)) < model.state_count)[numbers]
        self.on_states, self.on_inputs = numbers[reads_states], numbers[~reads_states]
        self.agent_of = np.zeros(len(model.columns), np.int64)
        for index, agent in enumerate(model.requirements.agents):
            self.agent_of[[model.columns[member] for member in agent]] = index

    def kept(self, limits: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Whether each agent keeps some limits at each point: [point, agent]."""
        nodes = np.tile(np.arange(1, len(points) + 1), len(limits))  # node 0 is spare
        items = self._clauses.items(limits.repeat(len(points)), nodes, keep=False)
        clause_values.evaluate(self._table, items, np.concatenate([points[:1], points]))
        limit, point = (items.values.reshape(len(limits), len(points)) < -1e-9).nonzero()
        kept = np.ones((len(points), self.agent_of.max() + 1), bool)
        kept[point, self.agent_of[self._clauses.first_columns[limits[limit]]]] = False
        return kept


def _extreme_inputs(instance: Instance, limits: _Limits) -> np.ndarray:
    """A row for each drive: along an axis, the diagonal or another direction, as far as limits allow."""
    scales, inputs = instance.scales, instance.model.input_columns
    agents = limits.agent_of[inputs]
    places = np.array([np.count_nonzero(agents[:index] == agent) for index, agent in enumerate(agents)])
    axes = np.eye(places.max() + 1)
    others = np.random.default_rng(0).choice(
        [-1.0, 0.0, 0.3, 1.0], (max(DRIVES - 2 * len(axes), 4), len(axes))
    )
    directions = 2 * scales.sizes[inputs] * np.vstack([axes, -axes, axes.sum(axis=0), others])[:, places]

    points = np.repeat(scales.trim[None], len(directions), axis=0)
    low = np.zeros((len(directions), limits.agent_of.max() + 1))
    high = np.ones(low.shape)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        points[:, inputs] = scales.trim[inputs] + middle[:, agents] * directions
        low, high = np.where(limits.kept(limits.on_inputs, points), [middle, high], [low, middle])
    return scales.trim[inputs] + high[:, agents] * directions


def _driven(instance: Instance, drives: np.ndarray, steps: int) -> np.ndarray:
    """[drive, sample, column], from the start."""
    model, integrator, samples = instance.model, instance.integrator(), instance.mesh.first[: steps + 1]
    paths = np.zeros((len(drives), len(samples), len(model.columns)))
    for inputs, found in zip(drives, paths):
        path = instance.known_path[: samples[-1] + 2].copy()
        path[0, : model.state_count] = instance.scales.trim[: model.state_count]
        path[:, model.input_columns] = inputs
        integrator.roll(path, 0, steps, saturate=True)
        found[:] = path[samples]
    return paths


def _with_inertia(moves: np.ndarray, kept: np.ndarray, slowest: np.ndarray) -> Speed:
    """Moves are indexed [drive, step, axis]. It can turn, so it is as fast along any axis."""
    fastest = moves.max(axis=2)
    top = (fastest * kept[:, 1:]).max() or (fastest * kept[:, :-1]).max()
    # The step that breaks a speed limit still shows how soon that speed is reached.
    is_up = (fastest * kept[:, :-1] >= 0.8 * top).any(axis=0)
    return Speed(np.maximum(top, slowest), run_up=int(is_up.argmax()) + 1)


def _without_inertia(moves: np.ndarray, slowest: np.ndarray) -> Speed:
    """The smallest ball that holds each drive's first move."""
    reach = np.maximum(moves.max(axis=0), slowest)
    fitting = (norm for norm in (1.0, 2.0) if np.linalg.norm(moves / reach, norm, axis=1).max() < 1.02)
    return Speed(reach, next(fitting, np.inf))

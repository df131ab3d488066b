"""Room for noise: each comparison keeps some standard deviations clear, as in a tube (Chisci et al., 2001).

The spread is that of the first plan's closed loop. It grows from nothing at the present sample, so each plan
gives up a little of the last one's room, which absorbs the step's noise.
"""

import numpy as np

from stlc.control.monte_carlo import SHARE, Simulator
from stlc.control.tracking import policy_for
from stlc.planning.instance import Instance
from stlc.planning.plan import Plan
from stlc.runtime import clause_values
from stlc.runtime.clause_values import AHEAD
from stlc.solvers.auto.ilqr.refine import Refiner

DEVIATIONS = (5.0, 3.5, 2.0, 1.0)  # the first that the first plan has room for. A loop takes very many steps.
LEAST_SPREAD = 2e-4  # of a state's size
GROWTH = 2  # the samples over which that is reached


def spread_of(noisy: Instance, plan: Plan, seed: int) -> np.ndarray:
    """[sample, state]. A policy's gains fade near its end, which a sliding horizon never reaches."""
    spread = Simulator(noisy).run(policy_for(noisy, plan), SHARE, seed=seed).state_spread
    spread = np.nan_to_num(spread, posinf=0)
    spread[len(spread) // 2 + 1 :] = 0
    return np.maximum.accumulate(spread)


def at_least(spread: np.ndarray | None, instance: Instance) -> np.ndarray:
    """No plant is exact. A little room also lets a plan be confirmed before its refinement has converged."""
    ramp = np.minimum(np.arange(instance.problem.steps + 1) / GROWTH, 1)
    least = LEAST_SPREAD * np.outer(ramp, instance.scales.sizes[: len(instance.problem.x)])
    return least if spread is None else np.maximum(spread, least)


def floors(refiner: Refiner, path: np.ndarray, room: np.ndarray) -> np.ndarray:
    """For `Lister.floors`, from the `room` of each state at each sample.

    A clause's gradient is taken where the path comes nearest to its edge.
    """
    instance = refiner.instance
    model, table, nodes = instance.model, instance.model.clauses, instance.mesh.first
    clauses = np.arange(table.count)
    everywhere = table.items(clauses.repeat(len(nodes)), np.tile(nodes, table.count), keep=False)
    clause_values.evaluate(refiner.table, everywhere, path)
    distances = np.nan_to_num(np.abs(everywhere.values), nan=np.inf).reshape(table.count, -1)

    items = table.items(clauses, nodes[distances.argmin(axis=1)])
    items.rows[:, AHEAD] = 1
    clause_values.evaluate(refiner.table, items, path)
    with_margins = items.values.copy()
    items.rows[:, AHEAD] = 0
    clause_values.evaluate(refiner.table, items, path)
    clause, column, place = table.gradient_entries(items)
    on_states = column < room.shape[1]
    squares = np.zeros((table.count, room.shape[1]))
    np.add.at(squares, (clause[on_states], column[on_states]), items.records[place[on_states]] ** 2)

    needed = np.sqrt(squares @ room.T**2) - (items.values - with_margins)[:, None]
    reads_input = table.reading(np.array([leaf.kind == "input" for leaf in model.columns]))
    needed[table.is_equality | reads_input] = 0
    return np.nan_to_num(needed, posinf=0).clip(0)

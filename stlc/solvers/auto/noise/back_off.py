"""How far each comparison must stay from its edge, for a closed loop's noise not to carry it across.

A chance constraint g ≥ 0 becomes, to first order (Blackmore, Ono and Williams, 2011),

    g(plan) ≥ bias + z σ        σ² = Σᵢ (∂g/∂xᵢ · spread of xᵢ)²        bias = -∇g · (mean x - planned x)

The mean and the spread come from simulating the policy, so they show where it has no authority: before and
through a stretch in which an input is pinned, the spread grows, and so does the room that a state keeps.
Each task and limit has its own number z of standard deviations.
"""

import numpy as np

from stlc.control.simulation import Simulation
from stlc.ir.clauses import number_of
from stlc.ir.formula import comparisons
from stlc.ir.requirements import Invariant, Requirement
from stlc.planning.model import Model
from stlc.runtime import clause_values
from stlc.runtime.clause_values import AHEAD
from stlc.solvers.auto.ilqr.active_set import ActiveSet
from stlc.solvers.auto.ilqr.refine import Refiner

MOST_ITEMS = 2**18  # clauses times samples that are evaluated at once, which bounds the memory


class _Owners:
    """Which clauses belong to each task and limit. Those are numbered together, tasks first."""

    def __init__(self, model: Model) -> None:
        requirements, table, tasks = model.requirements, model.clauses, len(model.problem.tasks)
        limits = list(enumerate(model.problem.limits, tasks))
        self.clauses: list[list[int]] = [[] for _ in range(tasks + len(limits))]
        found: list[tuple[Invariant | Requirement, list[int]]]
        found = [(each, list(each.clauses)) for each in requirements.invariants]
        found += [(each, list(map(number_of, comparisons(each.tree)))) for each in requirements.trees]
        for each, numbers in found:
            if each.kind == "arrival":  # a limit on the whole plan may set it a deadline
                owners = [place for place, limit in limits if limit.whole_plan]
            else:
                owners = [] if each.kind == "level" else [each.index + tasks * (each.kind != "task")]
            for owner in owners:
                self.clauses[owner] += numbers

        kinds = np.array([column.kind for column in model.columns])
        is_memory = (kinds == "state") & (np.arange(len(kinds)) >= len(model.problem.x))
        of_limits = np.isin(
            np.arange(table.count), [number for own in self.clauses[tasks:] for number in own]
        )
        self.limits_input = of_limits & table.reading(kinds == "input")
        self.limits_rate = self.limits_input & table.reading(is_memory)
        self.reads_total = table.reading(kinds == "total")


class BackOff:
    """What a trial says of the clauses along one path. Arrays are [clause, sample], in each clause's size."""

    def __init__(self, refiner: Refiner, path: np.ndarray, trial: Simulation) -> None:
        instance = refiner.instance
        self._refiner, self._tuning, self._model = refiner, refiner.tuning, instance.model
        self._owners = self._model.derived(_Owners)
        count, samples = self._model.clauses.count, instance.problem.steps + 1
        self._values, self._margins, self._bias, self._spread = np.zeros((4, count, samples))
        for clauses in np.array_split(np.arange(count), count * samples // MOST_ITEMS + 1):
            self._linearise(clauses, path, trial)
        self._take_totals(trial)

    def _linearise(self, clauses: np.ndarray, path: np.ndarray, trial: Simulation) -> None:
        instance, table, inputs = self._refiner.instance, self._model.clauses, self._model.input_columns
        nodes, states = instance.mesh.first, slice(trial.state_mean.shape[1])
        items = table.items(clauses.repeat(len(nodes)), np.tile(nodes, len(clauses)))
        items.rows[:, AHEAD] = np.tile(instance.ahead, len(clauses))
        clause_values.evaluate(self._refiner.table, items, path)
        with_margins = items.values.copy()
        items.rows[:, AHEAD] = 0
        clause_values.evaluate(self._refiner.table, items, path)

        shift, spread = np.zeros((2, len(nodes), path.shape[1]))
        shift[:, states] = trial.state_mean - path[nodes, states]
        spread[:, states], spread[:, inputs] = trial.state_spread, trial.input_spread
        # The policy keeps its input limits by itself. Room there is only for its feedback to act in.
        headroom = np.zeros_like(spread)
        headroom[:, inputs] = np.minimum(
            trial.input_spread, self._tuning.headroom * instance.scales.sizes[inputs]
        )
        headroom[:, states] = spread[:, states]
        item, column, place = table.gradient_entries(items)
        clause, sample = clauses[item // len(nodes)], item % len(nodes)
        partials = items.records[place]
        spreads = np.where(
            self._owners.limits_input[clause], headroom[sample, column], spread[sample, column]
        )

        def by_item(entries: np.ndarray) -> np.ndarray:
            return np.bincount(item, entries, len(items.rows)).reshape(len(clauses), len(nodes))

        self._values[clauses] = items.values.reshape(len(clauses), len(nodes))
        self._margins[clauses] = (items.values - with_margins).reshape(len(clauses), len(nodes))
        self._bias[clauses] = np.maximum(-by_item(partials * shift[sample, column]), 0)
        self._spread[clauses] = np.sqrt(by_item((partials * spreads) ** 2))

    def _take_totals(self, trial: Simulation) -> None:
        """A trial keeps no trace of an integral, but it has the robustness of the limit that reads one."""
        table, weights = self._model.clauses, self._refiner.instance.scales.weights
        for own, robustness in zip(self._owners.clauses[len(trial.tasks) :], trial.limits):
            clauses = [number for number in own if self._owners.reads_total[number]]
            runs = robustness[np.isfinite(robustness)]
            if clauses and len(runs):
                weight = weights[table.first_faces[clauses]]
                planned = (self._values[clauses, -1] / weight).min()
                self._bias[clauses, -1] = weight * max(planned - runs.mean(), 0)
                self._spread[clauses, -1] = weight * runs.std()

    def capped(self, floors: np.ndarray, active: ActiveSet) -> np.ndarray:
        """No higher than the room that this path has. Where a clause is not needed, its best is the cap."""
        at = active.clauses, active.samples
        room = np.nan_to_num(self._values[at] - self._margins[at]).clip(0)
        best = np.full(len(floors), np.nan)
        np.fmax.at(best, active.clauses, room)
        result = np.fmin(floors, best[:, None])
        result[at] = np.minimum(floors[at], room)
        return result

    def deviations_kept(self, active: ActiveSet) -> np.ndarray:
        """The z that each task and limit has now, at its tightest constraint."""
        at = active.clauses, active.samples
        kept = np.full(len(self._values), np.inf)
        np.fmin.at(kept, active.clauses, (self._values[at] - self._bias[at]) / self._spread[at])
        least = np.array([kept[own].min(initial=np.inf) for own in self._owners.clauses])
        return np.where(np.isfinite(least), least, 0).clip(0)

    def floors(self, deviations: np.ndarray, with_headroom: bool) -> np.ndarray:
        """For `Lister.floors`: the room that each clause needs beyond its margin, given each owner's z."""
        owners, by_clause = self._owners, np.zeros(len(self._values))
        for own, wanted in zip(owners.clauses, deviations):
            by_clause[own] = np.maximum(by_clause[own], wanted)
        by_clause[owners.limits_input] = deviations.max() if with_headroom else 0
        by_clause[self._model.clauses.is_equality] = 0
        room = by_clause[:, None] * self._spread + np.where(by_clause[:, None] > 0, self._bias, 0)
        # A rate limit is narrow beside its input's range, so its headroom is a share of its own width.
        rates = owners.limits_rate
        room[rates] = np.minimum(
            room[rates], self._tuning.rate_headroom * self._values[rates].max(axis=1, keepdims=True)
        )
        return np.nan_to_num(room - self._margins, posinf=0).clip(0)

"""Local search over switches, where other inputs are continuous: each schedule has those refined for it."""

from dataclasses import dataclass, replace

import numpy as np

from stlc.ir.limits import ROUNDING
from stlc.planning.plan import Plan
from stlc.planning.run import Run
from stlc.solvers.auto.ilqr.active_set import Rigour
from stlc.solvers.auto.ilqr.descent import Anchor
from stlc.solvers.auto.ilqr.refine import Optimum, Refiner, Start
from stlc.solvers.auto.options import Schedule, Tuning
from stlc.solvers.auto.settings.annealing import within_limits
from stlc.solvers.auto.settings.finding import Settings
from stlc.solvers.auto.settings.moves import moves_on

PINNED = 1e20  # the weight that holds a setting, in costs: no force moves it by more than rounding
NEARLY = 1e-7  # a violation that is no reason to prefer another schedule
PADS = (1e-5, 1e-4, 1e-3, 1e-2)  # of room between samples, for a plan that slips there


@dataclass(frozen=True, eq=False)
class Fitted:
    """A schedule, with the other inputs refined for it."""

    schedule: np.ndarray
    optimum: Optimum

    @property
    def rank(self) -> tuple[float, float]:
        return max(self.optimum.violation, NEARLY), self.optimum.cost


class Switcher:
    def __init__(self, run: Run, settings: Settings, tuning: Tuning) -> None:
        self._run, self._settings, self._tuning = run, settings, tuning
        self._instance = instance = settings.relaxed if settings.are_exact else run.instance
        self.refiner = Refiner(instance, tuning, lambda: run.over)
        self._columns = instance.model.state_count + np.array(settings.places)
        self._rigour = Rigour()
        self._tried: set[bytes] = set()

    def fit(self, inputs: np.ndarray) -> Fitted | None:
        """Starting from these inputs. None if their schedule has been tried."""
        path = self._instance.known_path.copy()
        path[self._instance.mesh.first[:-1], self._instance.model.input_columns] = inputs
        return self._new(self._settings.nearest(inputs), path, self._tuning.fresh)

    def improve(self, best: Fitted, rng: np.random.Generator, effort: float) -> Fitted:
        """Take each move that gains. Where none does, try as many pairs of moves."""
        until, size = self.refiner.effort + effort, 1
        while size <= 2:
            before, moves = best, list(moves_on(best.schedule, self._settings.values, self._instance.start))
            for picked in zip(*(rng.permutation(len(moves)) for _ in range(size))):
                if self.refiner.effort > until or self._run.over:
                    return best
                schedule = best.schedule.copy()
                for column, steps, values in (edit for index in picked for edit in moves[index]):
                    schedule[steps, column] = values
                found = self._new(schedule, best.optimum.path, self._tuning.move, best)
                if found and found.rank < best.rank:
                    best = found
                    self.offer(best)
            size = size + 1 if best is before else 1
        return best

    def offer(self, fitted: Fitted, polished: bool = False) -> Plan:
        """Where the plan slips between samples, it is refined again with room there."""
        if polished:
            fitted = (
                self._refined(fitted.schedule, fitted.optimum.path, self._tuning.polish, fitted) or fitted
            )
        plan = self._run.offer(self.inputs_of(fitted))
        varying = np.flatnonzero(self._instance.model.clauses.varies).tolist()
        for pad in (0, *PADS):
            if not plan.slips or self._run.over:
                break
            self._rigour = Rigour(between=True, parts=2)
            rigour = replace(self._rigour, pads=tuple((clause, pad) for clause in varying))
            fitted = (
                self._refined(fitted.schedule, fitted.optimum.path, self._tuning.move, rigour=rigour)
                or fitted
            )
            plan = self._run.offer(self.inputs_of(fitted))
        return plan

    def inputs_of(self, fitted: Fitted) -> np.ndarray:
        trace = self._instance.trace_of(fitted.optimum.path)
        is_free = self._settings.in_range(fitted.schedule).T
        trace[self._columns, :-1] = np.where(is_free, trace[self._columns, :-1], fitted.schedule.T)
        return self._within_limits(trace)[:-1]

    def _within_limits(self, trace: np.ndarray) -> np.ndarray:
        """Its inputs, a row a sample."""
        instance, model = self._instance, self._instance.model
        kept = model.derived(within_limits, tuple(self._settings.inputs))
        return model.system.on_trace(kept, trace, dict(zip(model.given, instance.scalars))).T

    def _pins(self, path: np.ndarray, schedule: np.ndarray) -> Anchor:
        """On each input that has no room: the settings, and such as the power of a generator that is off.

        Those are the inputs that the limits bring to one value from either side, whatever the states.
        """
        instance, inputs = self._instance, self._instance.model.input_columns
        trace, sizes = instance.trace_of(path), instance.scales.sizes
        push = np.zeros((len(trace), 1))
        push[: inputs.stop, 0] = sizes[: inputs.stop]
        push[self._columns] = 0
        low, high = self._within_limits(trace - push), self._within_limits(trace + push)
        is_pinned = np.abs(high - low) <= ROUNDING * sizes[inputs]
        is_pinned[:-1, self._settings.places] = ~self._settings.in_range(schedule)
        is_pinned[-1] = False  # the last sample only repeats the inputs before it
        targets = path[instance.mesh.first]
        targets[:, inputs] = np.where(is_pinned, low, targets[:, inputs])
        weights = np.zeros(targets.shape)
        weights[:, inputs] = is_pinned * PINNED * instance.scales.cost / sizes[inputs] ** 2
        return Anchor(targets, weights)

    def _new(
        self, schedule: np.ndarray, path: np.ndarray, how: Schedule, rival: Fitted | None = None
    ) -> Fitted | None:
        if schedule.tobytes() in self._tried:
            return None
        self._tried.add(schedule.tobytes())
        cutoff = rival.optimum.cost if rival and rival.optimum.violation <= NEARLY else np.inf
        return self._refined(schedule, path, how, rival, cutoff)

    def _refined(
        self,
        schedule: np.ndarray,
        path: np.ndarray,
        how: Schedule,
        near: Fitted | None = None,
        cutoff: float = np.inf,
        rigour: Rigour | None = None,
    ) -> Fitted | None:
        instance, refiner, path = self._instance, self.refiner, path.copy()
        samples, known = instance.mesh.first, instance.mesh.first[instance.start]
        path[np.ix_(samples, self._columns)] = np.vstack([schedule, schedule[-1:]])
        pins = self._pins(path, schedule)
        path[samples] = pins.targets
        path[:known] = instance.known_path[:known]
        refiner.integrator.roll(path, instance.start)
        start = Start(
            path,
            refiner.choose(path),
            rigour or self._rigour,
            near=near.optimum if near else None,
            cutoff=cutoff,
            anchor=pins,
        )
        optimum = refiner.refine(start, replace(how, hold=False))
        return Fitted(schedule, optimum) if optimum else None

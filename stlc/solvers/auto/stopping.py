"""When more work is unlikely to give a better plan. It depends on counted effort, and never on the clock."""

from stlc.planning.run import Run
from stlc.solvers.auto.incumbents import Incumbents, Moves
from stlc.solvers.auto.options import Tuning


class Patience:
    """Effort and starts are *idle* if they came after the last clear gain."""

    def __init__(self, run: Run, found: Incumbents, tuning: Tuning) -> None:
        self._run, self._found, self._tuning = run, found, tuning
        self._advances, self._effort, self._starts = -1, 0.0, 0

    def is_spent(self, starts: int) -> bool:
        """Given the number of starts so far."""
        found, tuning, run = self._found, self._tuning, self._run
        if found.advances > self._advances:
            self._advances, self._effort, self._starts = found.advances, found.effort, starts
        idle, idle_starts = found.effort - self._effort, starts - self._starts
        is_open = not (found.solved or run.results.proof)
        if is_open and run.options.time_limit is not None:
            return False
        if found.effort > tuning.most_effort:
            return True
        if is_open:
            is_long = idle > tuning.persistence * tuning.patience and idle_starts >= 2 * tuning.idle_starts
            return is_long or (idle > tuning.patience and idle_starts >= tuning.most_idle_starts)
        if not found.optima:  # there is a proof, or a plan that cannot be refined
            is_tried = idle_starts >= tuning.idle_starts / 3 or idle > 2 * tuning.patience
            return is_tried and (bool(run.results.proof) or idle > tuning.least_effort)
        return self._is_found_repeatedly(idle, idle_starts, starts) or self._is_stale(idle, idle_starts)

    def _is_found_repeatedly(self, idle: float, idle_starts: int, starts: int) -> bool:
        """Whether no move improves the best optimum, and other starts keep leading to it."""
        best, tuning = self._found.optima[0], self._tuning
        if best.tried < Moves.ALL:
            return False
        if best.finds >= max(tuning.unanimous * starts, tuning.idle_starts):
            return True
        is_well_tried = idle_starts >= tuning.idle_starts or idle > tuning.patience / 2
        return best.finds >= tuning.finds and is_well_tried and self._found.effort > tuning.least_effort

    def _is_stale(self, idle: float, idle_starts: int) -> bool:
        found, tuning = self._found, self._tuning
        if found.optima[0].finds < 2 and len(found.optima) > tuning.finds:
            idle /= tuning.scattered  # each start ends somewhere else, so there may well be a better place
        if idle > max(2 * tuning.patience, found.effort / 2):
            return True
        is_well_tried = idle_starts >= tuning.idle_starts and found.optima[0].tried > Moves.NONE
        return is_well_tried and idle > max(tuning.patience, found.effort / 3)

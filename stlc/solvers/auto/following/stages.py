"""The stages from a seed to an optimum: track, refine, retime, and for a crowd, bring its bodies together."""

from dataclasses import dataclass, replace

import numpy as np

from stlc.solvers.auto.following.follower import Followed, Follower
from stlc.solvers.auto.following.retiming import Retimer
from stlc.solvers.auto.ilqr.active_set import Rigour
from stlc.solvers.auto.ilqr.refine import Refiner
from stlc.solvers.auto.routing.objective import objective_of
from stlc.solvers.auto.routing.route import Seed


@dataclass(frozen=True)
class Style:
    """How a route is followed."""

    slack: float = 1.0  # see `Tracker`
    hardening: float = 1.5  # of the penalties between bodies in each round; slower packs a crowd better
    effort: float = 0.0  # for retiming, beyond its usual share
    any_plan: bool = False  # stop at the first feasible path


def follow(
    refiner: Refiner, seed: Seed, style: Style, rigour: Rigour, path: np.ndarray | None
) -> Followed | None:
    """`path` tracks the seed, if there is one already."""
    tuning, objective = refiner.tuning, objective_of(refiner.instance)
    follower = Follower(refiner, rigour, style.slack)
    if path is None:
        seed, path = follower.tracker.with_enough_time(seed, objective.is_timed)

    def retimed(by: Follower, found: Followed | None) -> Followed | None:
        if found is None:
            return None
        retimer = Retimer(by, objective, found, (1 + tuning.retiming_share) * refiner.effort + style.effort)
        return retimer.mend() if style.any_plan else retimer.improve()

    if seed.is_coordinated or not follower.bodies.pairs:
        schedule = tuning.following
        if style.any_plan:
            schedule = replace(schedule, last_gap=schedule.first_gap, any_plan=True)
        return retimed(follower, follower.refine(seed, path, schedule))

    alone = Follower(refiner, rigour, style.slack, alone=True)
    found = retimed(alone, alone.refine(seed, path, replace(tuning.following, last_gap=5e-3)))
    if not (found and found.optimum.feasible):
        return None
    found = follower.together(found, replace(tuning.crowding, hardening=style.hardening))
    if found and not (style.any_plan and found.optimum.feasible):
        found = follower.settled(found)
    if found and (objective.is_timed or not found.optimum.feasible):
        found = retimed(follower, found)
    return found


def retime(refiner: Refiner, found: Followed, effort: float) -> tuple[Followed, bool]:
    """Go on with the moves on its times. Also says whether they ran out before the effort did."""
    follower = Follower(refiner, found.optimum.rigour, slack=1.0)
    better = Retimer(follower, objective_of(refiner.instance), found, effort).improve()
    return better, refiner.effort < effort

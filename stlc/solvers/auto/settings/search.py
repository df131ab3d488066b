"""Which searches a mission gets, if its inputs have settings or separate ranges."""

from collections.abc import Callable

from stlc.planning.run import Run
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.settings.finding import Settings, has_alternatives


def search_settings(run: Run, tuning: Tuning, solve: Callable[[Run], None]) -> bool:
    """`solve` is for the relaxed mission. Returns whether the general search has nothing to add."""
    instance = run.instance
    settings = Settings(instance)
    if instance.plant or not (settings or instance.model.derived(has_alternatives)):
        return False
    from stlc.solvers.auto.settings import linear
    from stlc.solvers.auto.settings.relaxing import relax_and_round

    if settings.are_all:  # annealing is then far quicker than HiGHS, which may still prove its plan the best
        relax_and_round(run, settings, tuning, solve)
    if not run.over and linear.branch_and_bound(run, settings, tuning):
        return True
    if settings and not (settings.are_all or run.over):
        relax_and_round(run, settings, tuning, solve)
    return run.over or (bool(settings) and run.has_plan)

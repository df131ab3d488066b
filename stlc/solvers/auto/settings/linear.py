"""A linear or piecewise-linear mission with settings goes to HiGHS, which can prove its plan the best."""

import numpy as np

from stlc.planning.instance import Instance
from stlc.planning.model import Model
from stlc.planning.run import Run
from stlc.solvers.auto.options import Tuning
from stlc.solvers.auto.settings.finding import Settings
from stlc.solvers.baselines.linear import scope

MOST_OBSTACLE_FACES = 600  # times steps. Branch and bound is slow on obstacles, where the planner is quick.
LARGEST = 100_000  # samples times variables and comparisons, past which HiGHS's first node takes too long
WORK = 12_000  # that size times the nodes of branch and bound, for each unit of effort


def suits(instance: Instance) -> bool:
    model, table = instance.model, instance.model.clauses
    inputs = np.zeros(len(model.columns), bool)
    inputs[model.input_columns] = True
    is_obstacle = (table.face_counts > 1) & ~table.reading(inputs)
    if table.face_counts[is_obstacle].sum() * instance.problem.steps > MOST_OBSTACLE_FACES:
        return False
    return scope.size_of(model) <= LARGEST and scope.applies(model)


def _is_slow(model: Model) -> bool:
    """Squares and integrated dynamics leave a weak bound, and HiGHS then seldom betters an annealed plan."""
    requirements = model.requirements
    terms = [requirements.clauses[number].faces[0].gap for number in requirements.running]
    return not scope.steps_by_formula(model) or any(scope.degree(term, model) > 1 for term in terms)


def branch_and_bound(run: Run, settings: Settings, tuning: Tuning) -> bool:
    """If the mission suits it. Returns whether there is nothing left to search for."""
    is_listed = set(settings.inputs) <= set(scope.input_settings(run.instance.model))
    instance = settings.listed if settings.are_exact and not is_listed else run.instance
    is_annealed = settings.are_all and run.has_plan
    if not suits(instance) or (is_annealed and _is_slow(instance.model)):
        return False
    from stlc.solvers.baselines.linear.search import BranchAndBound, Budget

    run.report("branching")
    limit = run.options.time_limit
    seconds_left = None if limit is None else lambda: limit - run.clock.seconds
    nodes = int(WORK * tuning.most_effort / scope.size_of(instance.model)) + 1
    confirm = run.confirm if instance is run.instance else Run(instance).confirm
    search = BranchAndBound(
        instance, confirm, Budget(run.options.seed, nodes, seconds_left, lambda: run.over)
    )
    for plan in search.plans():
        run.offer(plan.inputs)
    run.results.unbounded = search.unbounded
    if instance is run.instance:  # settings that were found by testing prove nothing
        run.results.proof = search.proof
    return bool(run.results.proof or (run.has_plan and (search.is_close or search.unbounded)))

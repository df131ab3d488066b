"""`milp`: a mixed-integer linear program on HiGHS (Raman et al., 2014). The package `linear` builds it."""

import math

from stlc._util.interrupts import on_interrupt
from stlc.planning.plan import Plan
from stlc.planning.run import NotApplicable, Run
from stlc.solvers.baselines.linear.scope import obstacle
from stlc.solvers.baselines.linear.search import NODES, BranchAndBound, Budget
from stlc.solvers.baselines.nominal import Nominal


def solve(run: Run) -> None:
    nominal = Nominal(run)
    if fault := obstacle(nominal.instance.model):
        raise NotApplicable(f"`milp` takes only linear missions, and {fault} not linear")
    search = BranchAndBound(nominal.instance, nominal.confirm, _budget(run))
    with on_interrupt(run.interrupt):  # so that HiGHS can hand in its best point
        run.report("looking for any plan")
        for plan in search.plans():
            nominal.offer(plan)
            if run.over:
                break
            run.report("minimising")
    if search.best is None:
        _explain_failure(nominal, search)
        return
    run.results.unbounded = search.unbounded and nominal.is_plant
    _describe_cost(run, search)
    if not search.encoding.epigraph.whole and not run.over:
        _refine_on_whole_cost(nominal, search.best)
    nominal.add_note()


def _budget(run: Run) -> Budget:
    limit = run.options.time_limit
    if limit is None:
        return Budget(run.options.seed, NODES, None, lambda: run.results.interrupted)
    return Budget(run.options.seed, None, lambda: limit - run.clock.seconds, lambda: run.results.interrupted)


def _refine_on_whole_cost(nominal: Nominal, plan: Plan) -> None:
    from stlc.solvers.baselines.ipopt import casadi_session
    from stlc.solvers.baselines.refinement import WitnessSolver

    with casadi_session(nominal.run):
        solver = WitnessSolver(nominal)
        nominal.offer(solver.confirmed(solver.descend(solver.form.pack(plan.trace))).plan)


def _describe_cost(run: Run, search: BranchAndBound) -> None:
    epigraph, results = search.encoding.epigraph, run.results
    if not epigraph.whole:
        results.notes.append(
            "the MILP left out the terms of the cost that are neither piecewise linear nor convex quadratic"
        )
    elif run.problem.cost and search.encoding.bounded and math.isfinite(search.bound):
        results.statistics["encoding_bound"] = search.bound


def _explain_failure(nominal: Nominal, search: BranchAndBound) -> None:
    run, results = nominal.run, nominal.run.results
    finding = "no inputs meet every task, margin and limit"
    if search.answer.status != "infeasible":
        if not run.over:
            results.notes.append(f"HiGHS found no plan: {search.answer.detail}")
    elif not nominal.is_plant:
        results.notes.append(f"on the model, {finding}; that proves nothing of the plant")
    elif not search.encoding.bounded:
        results.notes.append(f"{finding} within a guessed range; bound every input to make that a proof")
    elif not search.proof:
        results.notes.append(
            f"{finding} at the samples, but a window or a guard lies between them: "
            f"try another step than {run.problem.dt:g}"
        )
    else:
        results.proof = search.proof

"""One call of HiGHS. `milp` makes it in another process: CasADi has no way to stop it, and Ctrl-C must."""

from typing import Any

import casadi as ca

Answer = tuple[str, Any, float]  # the status, the best point if there is one, and a bound on the objective


def solve(arguments: dict[str, Any], binary: list[bool], options: dict[str, Any]) -> Answer:
    settings = {"highs": {"output_flag": False, "threads": 1, **options}, "error_on_fail": False}
    solver = ca.conic("milp", "highs", {"a": arguments["a"].sparsity()}, {"discrete": binary, **settings})
    found, stats = solver(**arguments), solver.stats()
    status, bound = stats["return_status"], stats["mip_dual_bound"]
    if not any(binary):  # HiGHS then leaves that bound at zero
        bound = float(found["cost"]) if status == "Optimal" else -ca.inf
    return status, found["x"].full().ravel() if stats["primal_solution_status"] == "Feasible" else None, bound

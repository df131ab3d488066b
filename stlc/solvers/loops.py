"""The loops of `auto`, in the order in which a second core compiles them when the cache lacks any.

The solve itself compiles the integrator and the guides, which it needs first. After the sampling, refinement
and the confirmation follow from the far end, so that the two meet.
What only some missions need comes last.
"""

LOOPS = (
    "stlc.runtime.scans:run",
    "stlc.solvers.auto.sampling.update:explore",
    "stlc.runtime.lqr:solve",
    "stlc.solvers.auto.ilqr.newton:assemble",
    "stlc.solvers.auto.ilqr.merit:augment",
    "stlc.solvers.auto.ilqr.witness_search:select",
    "stlc.runtime.bisection:search",
    "stlc.runtime.bisection:enclose",
    "stlc.solvers.auto.routing.annealing:anneal",
    "stlc.solvers.auto.routing.roadmap:_dijkstra",
    "stlc.runtime.fold_scan:run_fold",
    "stlc.solvers.auto.routing.space_time:search",
    "stlc.solvers.auto.routing.space_time:last_conflict",
    "stlc.codegen.lookup_entries:distance_over",
    "stlc.codegen.lookup_entries:distance_at",
    "stlc.codegen.lookup_entries:table_over",
    "stlc.codegen.lookup_entries:table_at",
    "stlc.solvers.auto.ilqr.newton:_couple",
)

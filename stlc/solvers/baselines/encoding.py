"""A linear mission as a mixed-integer linear program.

Each node of the formula's graph has an indicator, and only the parts of an `any` need binary ones
(Raman et al., 2014). Big-M values come from carrying the limits through the dynamics.
"""

from typing import Any

import casadi as ca
import numpy as np

from stlc.solvers.baselines.affine import Affine
from stlc.solvers.baselines.epigraph import Epigraph
from stlc.solvers.baselines.logic import ALL, ANY, Graph
from stlc.solvers.baselines.transcription import Transcription

GUESS = 100.0  # in scaled units: the big-M value where the limits bound nothing
LARGEST = 1e5  # a larger one would drown in the tolerance on binaries
SMALLEST = 2e-9  # HiGHS drops a coefficient of half this, which matters if its variable can be huge


class Encoding:
    """Its variables are `z`, the indicators, a choice of sample for each `time_to`, and the cost's epigraph.

    Every comparison must reach `clearance`. Below zero, and if `bounded`, any solution fits the encoding,
    and so does a history that has used up a margin.
    """

    def __init__(self, form: Transcription, clearance: float) -> None:
        self.form, graph, free = form, form.graph, form.freedom()
        low, high = free.low, free.high
        count, nodes = len(graph.atom), len(graph.atom) + len(graph.gates)
        plain = Affine(form.gaps, form.z)
        cleared = (plain.row_sums((low < high)[plain.columns]) > 0) & ~form.equality & ~form.is_limit
        gaps = form.lifted - np.where(cleared, clearance, min(clearance, -1e-9))
        if clearance < 0:
            gaps += form.margins * ~form.model.run.instance.ahead[graph.sample]
        defects, required = form.defects[np.flatnonzero(free.steps).tolist()], graph.needed([form.root])
        always = gaps[np.flatnonzero(required[:count]).tolist(), :]
        certain = Affine(ca.vertcat(defects, -defects, always), form.z)
        tight = certain.tighten(low, high, 2 * form.size)
        hopeless = (tight[0] > tight[1]).any()  # what must always hold cannot, whatever the big-M values
        box, rows = (low, high) if hopeless else tight, Affine(gaps, form.z)
        depth = -rows.lowest(*box)
        reach = np.abs(box).max(axis=0)
        dropped = any(((abs(a.slopes) < SMALLEST) & (reach[a.columns] > 1e3)).any() for a in (certain, rows))
        self.bounded = hopeless or ((depth[~required[:count]] < LARGEST).all() and not dropped)
        possible = np.ones(nodes, bool)
        possible[:count] = rows.highest(*box) >= 0

        holds = ca.MX.sym("holds", nodes)
        chosen = ca.MX.sym("chosen", form.size, len(form.goals))
        logic, binary = _logic(graph)
        big_m = ca.DM(np.where(depth < LARGEST, depth.clip(0), GUESS))
        self.variables = ca.vertcat(form.z, holds, ca.vec(chosen))
        self.equations = ca.vertcat(
            defects,
            ca.vec(ca.sum1(chosen)) - 1,
            ca.mtimes(chosen.T, np.linspace(0, 1, form.size)) - form.z[form.times.tolist()],
        )
        self.inequalities = ca.vertcat(
            gaps + big_m * (1 - holds[:count, :]),
            ca.mtimes(logic, holds),
            holds[form.arrivals.ravel().tolist(), :] - ca.vec(chosen),
        )
        choices = np.ones(chosen.numel())
        self.lower = np.concatenate([low, required, 0 * choices])
        self.upper = np.concatenate([high, possible | required, choices])
        self.binary = [False] * len(low) + binary + [True] * len(choices)
        self.epigraph = Epigraph(form, *box)

    def arguments(self, with_cost: bool) -> tuple[dict[str, Any], list[bool]]:
        """For CasADi's `conic`, and which variables are binary."""
        above, tangents, objective = ca.MX(0, 1), [], ca.MX(0)
        if with_cost:
            above, tangents, objective = self.epigraph.above, self.epigraph.tangents, self.epigraph.cost
        variables, size = ca.vertcat(self.variables, above), above.numel()
        constraints = Affine(ca.vertcat(self.equations, self.inequalities, *tangents), variables)
        cost = Affine(objective, variables)
        self.constant, least = cost.offsets[0], -constraints.offsets
        return {
            "a": constraints.matrix,
            "g": ca.densify(cost.matrix.T),
            "lba": least,
            "uba": np.where(np.arange(len(least)) < self.equations.numel(), least, np.inf),
            "lbx": np.concatenate([self.lower, np.zeros(size)]),
            "ubx": np.concatenate([self.upper, np.full(size, np.inf)]),
        }, self.binary + [False] * size


def _logic(graph: Graph) -> tuple[Any, list[bool]]:
    """Rows that are at least zero where a node holds only if its parts do, and which nodes are binary."""
    count, gates = len(graph.atom), graph.gates
    entries, binary, row = [], [False] * (count + len(gates)), 0
    for index, (op, parts) in enumerate(gates, count):
        for group in [[part] for part in parts] if op == ALL else [parts]:
            entries += [(row, index, -1), *((row, part, 1) for part in group)]
            row += 1
        for part in parts if op == ANY else ():
            binary[part] = part < count or gates[part - count][0] == ALL
    rows, columns, values = np.array(entries, int).reshape(-1, 3).T.tolist()
    return ca.DM.triplet(rows, columns, ca.DM(values), row, len(binary)), binary

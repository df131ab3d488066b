"""A mission's requirements as one graph, with what every baseline must know of its leaves."""

import numpy as np

from stlc.ir.clauses import reference
from stlc.ir.expr import ZERO, Expr, evaluate
from stlc.ir.formula import Always, And
from stlc.ir.shapes import is_propositional
from stlc.ir.windows import EVER, Period
from stlc.planning.curves import curve_of, resampled
from stlc.planning.plan import Plan
from stlc.solvers.baselines.graph import ALL, ANY, GraphBuilder, LogicGraph
from stlc.solvers.baselines.instants import NEAR, POINTWISE, Instants
from stlc.solvers.baselines.logic import Unroller

FINER = 12  # points in each piece of a plan's curve, at which a sag is measured


class Constraints:
    """`root` holds where a plan meets the mission, and `unbridged` where it does at the samples.

    `arrivals` has the node of each `time_to`'s goal at each knot. Other arrays have an entry for each leaf.
    `bridged` and `lenient` are as for `Unroller`. The cost's `levels` are left out unless asked for.
    """

    def __init__(
        self,
        instants: Instants,
        *,
        bridged: bool,
        with_unbridged: bool = False,
        lenient: bool = False,
        levels: bool = False,
    ) -> None:
        self.instants, self.instance = instants, instants.instance
        self._builder, self._lenient, self._levels = GraphBuilder(), lenient, levels
        instance, model = self.instance, self.instance.model
        trees = [each.tree for each in model.requirements.trees if each.kind == "arrival"]
        goals = [self._unroller(False, bridged=False).unroll(tree, EVER) for tree in trees]
        arrives = [self._builder.join(ANY, *nodes) for nodes in goals]
        root = unbridged = self._builder.join(ALL, *self._required(bridged), *arrives)
        if bridged and with_unbridged:
            unbridged = self._builder.join(ALL, *self._required(False), *arrives)
        self.graph = graph = LogicGraph(
            self._builder, [root, unbridged, *(n for nodes in goals for n in nodes)]
        )
        self.root, self.unbridged = graph.roots[:2]
        self.arrivals = np.array(graph.roots[2:], int).reshape(-1, instants.size)

        atoms = graph.atoms
        self.at_knot = graph.instant < instants.size
        self.step = np.append(np.arange(instants.size), instants.between[0])[graph.instant]
        self.is_limit = self._by_leaf([atom.is_limit for atom in atoms])
        self.strict = self._by_leaf([atom.strict for atom in atoms])
        self.equality = self._by_leaf([atom.equality for atom in atoms])
        self.pointwise = self._by_leaf([atom.kinds <= POINTWISE for atom in atoms])
        self.reads_input = self._by_leaf(["input" in atom.kinds for atom in atoms])
        self.reads_state = self._by_leaf([model.system.reads_state(atom.gap) for atom in atoms])
        # With no cost, these leaves are what the robustness is the least of.
        of_task = self._by_leaf([atom.margin.kind == "task margin" for atom in atoms])
        self.rises = of_task & self.at_knot & (instance.problem.cost is None)
        self.scalars: dict[Expr, float] = dict(zip(model.given, model.values(instance.problem).tolist()))
        self.atom_margins = np.array([0.0 if a.margin is ZERO else self.scalars[a.margin] for a in atoms])
        self.margins = self.atom_margins[graph.atom] * self.at_knot

    def _unroller(self, is_limit: bool, bridged: bool) -> Unroller:
        clauses = self.instance.model.requirements.clauses
        return Unroller(
            self._builder, self.instants, clauses, is_limit=is_limit, bridged=bridged, lenient=self._lenient
        )

    def _required(self, bridged: bool) -> list[int]:
        """A node for each requirement but the arrivals."""
        requirements, problem = self.instance.model.requirements, self.instance.problem
        unrollers = {
            "task": self._unroller(False, bridged),
            "limit": self._unroller(True, bridged),
            "whole plan": self._unroller(True, bridged=False),
        }
        if self._levels:
            unrollers["level"] = self._unroller(False, bridged=False)
        nodes = []
        for invariant in requirements.invariants:
            if unroller := unrollers.get(invariant.kind):
                nodes.append(
                    unroller.invariant(And(tuple(map(reference, invariant.clauses))), invariant.window)
                )
        for each in requirements.trees:
            unroller, tree = unrollers.get(each.kind), each.tree
            if unroller is None:
                continue
            if each.kind == "whole plan":
                nodes.append(unroller.unroll(tree, Period(problem.times[-1], np.inf))[-1])
            elif isinstance(tree, Always) and is_propositional(tree.body) and not tree.window.past:
                nodes.append(unroller.invariant(tree.body, tree.window))
            else:
                nodes.append(unroller.unroll(tree, Period())[0])
        return nodes

    def _by_leaf(self, by_atom: list[bool]) -> np.ndarray:
        return np.array(by_atom, bool)[self.graph.atom]

    def open_leaves(self, now: int) -> np.ndarray:
        """Those that the inputs from knot `now` on can change."""
        within_step = self.reads_input | ~self.at_knot
        return (self.step + within_step > now) | ~self.pointwise

    def raised_floors(
        self, plan: Plan, witnesses: np.ndarray, gaps: np.ndarray, scales: np.ndarray, factor: float
    ) -> np.ndarray:
        """What each leaf must reach for a plan to stop slipping between samples, or else zero.

        Where an atom sags below zero on a stretch that it carries, the stretch's leaves must rise by `factor`
        times as much. `gaps` are the leaves' values over their margins, and count in units of `scales`.
        """
        floors, is_open = np.zeros(len(gaps)), self.open_leaves(self.instance.start)
        if not plan.slips:
            return floors
        times, rows = self._on_curve(plan)
        values: dict[int, np.ndarray] = {}
        for atom, (step, start, end), leaves in self.graph.bridges:
            leaves = [leaf for leaf in leaves if is_open[leaf]]
            if not (leaves and witnesses[leaves].all() and self.pointwise[leaves[0]]):
                continue
            if atom not in values:
                values[atom] = np.broadcast_to(evaluate([self.graph.atoms[atom].gap], rows)[0], len(times))
            first, last = np.searchsorted(times, (step + start - NEAR, step + end - NEAR))
            sag = -values[atom][first:last].min(initial=0) / scales[leaves[0]]
            if sag > 0 and not self.equality[leaves[0]]:
                floors[leaves] = np.maximum(floors[leaves], max(gaps[leaves].min(), 0) + factor * sag)
        return floors

    def _on_curve(self, plan: Plan) -> tuple[np.ndarray, dict[Expr, np.ndarray]]:
        """Times in steps, which include those of the slips, and each variable's values at them."""
        instance = self.instance
        integrator, path = instance.integrator(), instance.path_of(plan.trace)
        integrator.roll(path, instance.start)
        curve = curve_of(instance, integrator, path)
        starts, lengths = curve.times[:-2, None], np.diff(curve.times[:-1])[:, None]
        even = starts + lengths * np.linspace(0, 1, FINER, endpoint=False)
        slips = [slip.time / instance.problem.dt for slip in plan.slips]
        times = np.unique([*even.ravel(), *slips, instance.problem.steps])
        columns = resampled(curve.times, curve.controls, times)[..., 0].T
        times = times[:-1]
        return times, dict(zip(instance.system.leaves, columns)) | self.instants.given(times)

"""The unrolled formula and the CasADi translation, against the slow semantics and NumPy."""

from functools import cache

import casadi as ca
import numpy as np
import pytest
from reference import Trace, random_formula

import stlc
from stlc.ir.clauses import ClauseSet, Demand
from stlc.ir.expr import apply, evaluate, variables
from stlc.ir.formula import Exact, subformulas
from stlc.ir.operators import OPERATORS
from stlc.ir.windows import EVER, Period
from stlc.runtime.grid import Grid
from stlc.solvers.baselines.graph import GraphBuilder, LogicGraph
from stlc.solvers.baselines.instants import Instants
from stlc.solvers.baselines.logic import Unroller
from stlc.solvers.baselines.translate import smooth, translate

LEAVES = variables("state", 3)


@cache
def instants(steps):
    text = f"horizon {steps / 10} step 0.1 state x = zeros(3) input u[3] dynamics {{ x' = u }} task x[0] >= 0"
    return Instants(stlc.parse(text).instance())


def unrolled(seed, bridged=False, period=EVER):
    rng = np.random.default_rng(seed)
    formula, grid = random_formula(rng, LEAVES, 1 + seed % 3, 0.1), Grid(int(rng.integers(2, 25)), 0.1)
    trace = Trace(grid.times, dict(zip(LEAVES, rng.normal(size=(3, grid.size)))))
    clause_set, builder = ClauseSet(), GraphBuilder()
    (tree,) = clause_set.lower([Demand(formula)])
    unroller = Unroller(builder, instants(grid.size - 1), clause_set.clauses, bridged=bridged)
    graph = LogicGraph(builder, unroller.unroll(tree, period))
    rows = np.reshape([trace.number(atom.gap) for atom in graph.atoms], (-1, grid.size))
    return formula, trace, graph, rows[graph.atom, graph.instant]


@pytest.mark.parametrize("bridged", [False, True])
@pytest.mark.parametrize("seed", range(60))
def test_nothing_outside_a_subformulas_period_matters(seed, bridged):
    whole, cut = (
        graph.values(leaves)[graph.roots[1]]
        for *_, graph, leaves in (unrolled(seed, bridged), unrolled(seed, bridged, Period(0.1, 0.1)))
    )
    assert whole == cut


@pytest.mark.parametrize("seed", range(150))
def test_the_graph_has_the_planned_robustness(seed):
    formula, trace, graph, leaves = unrolled(seed)
    found, expected = np.array(graph.values(leaves))[graph.roots], trace.signal(formula, "planned")
    if any(isinstance(part, Exact) for part in subformulas(formula)):  # a guard keeps only its sign
        found, expected = found >= 0, expected >= 0
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(60))
def test_witnesses_alone_carry_the_formula(seed):
    _, _, graph, leaves = unrolled(seed)
    values, root = graph.values(leaves), graph.roots[0]
    witnesses = graph.needed([root], values)[: len(leaves)]
    assert graph.values(np.where(witnesses, leaves, -np.inf))[root] == values[root]


@pytest.mark.parametrize("seed", range(60))
def test_bridging_only_asks_for_more(seed):
    plain, bridged = (
        np.array(g.values(leaves))[g.roots] for *_, g, leaves in (unrolled(seed), unrolled(seed, True))
    )
    assert (bridged <= plain).all()


@pytest.mark.parametrize("seed", range(20))
def test_smooth_robustness_tends_to_the_true_one(seed):
    _, _, graph, leaves = unrolled(seed)
    exact = np.array(graph.values(leaves))[graph.roots].clip(-50, 50)
    found = smooth(graph, graph.roots)(leaves, 1000).full().ravel().clip(-50, 50)
    assert found == pytest.approx(exact, abs=0.02)


OF_LANES = {"exp2", "exponent", "element"}
ARITHMETIC = sorted(op for op, entry in OPERATORS.items() if op not in OF_LANES and not entry.lookup)


@pytest.mark.parametrize("op", ARITHMETIC)
def test_each_operator_translates(op):
    leaves = variables("state", OPERATORS[op].arity)
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (len(leaves), 9))
    expr = apply(op, *leaves)
    (found,) = translate([expr], {leaf: ca.DM(row).T for leaf, row in zip(leaves, rows)})
    assert found.full().ravel() == pytest.approx(evaluate([expr], dict(zip(leaves, rows)))[0])

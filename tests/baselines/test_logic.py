"""The unrolled formula and the CasADi translation, against the slow semantics and NumPy."""

import casadi as ca
import numpy as np
import pytest
from reference import Trace, random_formula

from stlc.ir.expr import apply, data, evaluate, variables
from stlc.ir.fields.outline import Polygon
from stlc.ir.fields.table import Table
from stlc.ir.formula import Exact, subformulas
from stlc.ir.operators import OPERATORS
from stlc.runtime.grid import Grid
from stlc.solvers.baselines.logic import Graph, Unroller
from stlc.solvers.baselines.translate import smooth, translate

LEAVES = variables("state", 3)


def unrolled(seed, bridged=False):
    rng = np.random.default_rng(seed)
    formula, grid = random_formula(rng, LEAVES, 1 + seed % 3, 0.1), Grid(int(rng.integers(2, 25)), 0.1)
    trace = Trace(grid.times, dict(zip(LEAVES, rng.normal(size=(3, grid.size)))))
    unroller = Unroller(grid, lambda atom: None, rough=False)
    graph = Graph(unroller, unroller.unroll(formula, 0.0, "task", bridged))
    rows = [trace.number(atom.large - atom.small) for atom in graph.atoms]
    return formula, trace, graph, np.array(rows)[graph.atom, graph.sample]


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


LANES_OWN = {"exp2", "exponent", "element"}


@pytest.mark.parametrize("op", [op for op in OPERATORS if op not in LANES_OWN and not OPERATORS[op].lookup])
def test_each_operator_translates(op):
    leaves = variables("state", OPERATORS[op].arity)
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (len(leaves), 9))
    expr = apply(op, *leaves)
    (found,) = translate([expr], {leaf: ca.DM(row).T for leaf, row in zip(leaves, rows)})
    assert found.full().ravel() == pytest.approx(evaluate([expr], dict(zip(leaves, rows)))[0])


@pytest.mark.parametrize(
    ("op", "field"),
    [
        ("interp", Table([-1, 0, 2], [0], [[1], [5], [2]])),
        ("interp", Table([-1, 0, 2], [0, 1], [[1, 0], [5, 7], [2, -3]])),
        ("distance", Polygon([[0, 0], [0, 2], [2, 0]])),
        ("distance", Polygon([[-2, -2], [2, -2], [2, 2], [0, 0], [-2, 2]])),
    ],
)
def test_tables_and_polygons_translate(op, field):
    point, rows = LEAVES[:2], np.random.default_rng(0).uniform(-3, 3, (2, 50))
    expr, symbols = apply(op, data(field), *point), [ca.MX.sym(name, 1, 50) for name in "xy"]
    function = ca.Function("lookup", symbols, translate([expr], dict(zip(point, symbols))))
    assert function(*rows).full().ravel() == pytest.approx(evaluate([expr], dict(zip(point, rows)))[0])

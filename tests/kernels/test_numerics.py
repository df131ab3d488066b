"""The Riccati recursion and the integrators, against dense linear algebra and closed forms."""

import numpy as np
import pytest
from scipy.interpolate import BPoly
from scipy.linalg import block_diag

import stlc
from stlc.ir import integrators
from stlc.ir.expr import TIME, evaluate, variables
from stlc.runtime import lqr
from stlc.runtime.stepping import SIZE, STATES

BLOCKS = """horizon 5 step 1  state x = [0, 0, 0]  state y = zeros(15)  input u[2]  input v[15]
    dynamics { x' = [x[1] + u[0], x[2], u[1]]  y' = v }
    task eventually x[0] >= 1 and eventually sum(y) >= 1  minimize integral(dot(u, u))"""
X, Y = variables("state", 2)


def dense_minimiser(jacobians, hessians, gradients):
    """Of one block, from the KKT system of all samples at once. The last sample's inputs are held at zero."""
    samples, size = gradients.shape
    states = jacobians.shape[1]
    picked = np.eye(samples * size).reshape(samples, size, -1)
    steps = [picked[k + 1, :states] - jacobians[k] @ picked[k] for k in range(samples - 1)]
    equations = np.vstack([picked[0, :states], *steps, picked[-1, states:]])
    system = np.block([[block_diag(*hessians), equations.T], [equations, np.zeros((len(equations),) * 2)]])
    solution = np.linalg.solve(system, np.r_[-gradients.ravel(), np.zeros(len(equations))])
    return solution[: samples * size].reshape(samples, size)


@pytest.mark.parametrize(("seed", "first", "last"), [(0, 0, 5), (1, 0, 5), (2, 1, 4)])
def test_the_riccati_recursion_solves_the_kkt_system(seed, first, last):
    rng, integrator = np.random.default_rng(seed), stlc.parse(BLOCKS).instance().integrator()
    stepper, span = integrator.stepper, slice(first, last + 1)
    problem = lqr.Quadratic.zeros(stepper)
    problem.jacobians[:] = rng.normal(size=problem.jacobians.shape) * (
        rng.random(problem.jacobians.shape) < 0.7
    )
    gradients, damping = rng.normal(size=problem.pivots.shape), rng.random(problem.pivots.shape[1])
    expected = np.zeros(gradients.shape)
    for members, (states, size) in zip(stepper.members, stepper.blocks[:, [STATES, SIZE]]):
        columns, roots = members[:size], rng.normal(size=(len(gradients), size, size))
        problem.hessians[:, columns, :size] = hessians = roots @ roots.mT
        damped = hessians + np.diag(damping[columns] * (np.arange(size) >= states))
        jacobians = problem.jacobians[stepper.first[first + 1 : last + 1]][:, columns[:states], :size]
        expected[span, columns] = dense_minimiser(jacobians, damped[span], gradients[span, columns])

    found = np.zeros(gradients.shape)
    assert len(integrator.blocks) > 1
    assert lqr.factorise(stepper, problem, damping, integrator.blocks, (first, last), np.zeros(0))
    decrease = lqr.solve(stepper, problem, gradients, found, integrator.blocks, (first, last))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert decrease == pytest.approx(-(gradients * expected).sum() / 2)
    assert not lqr.factorise(stepper, problem, damping - 1e6, integrator.blocks, (first, last), np.zeros(0))


def errors(method, span):
    """On x' = x cos t from t = 1, whose solution is exp(sin t): at the end, within, and as estimated."""
    (arc,) = method([X], [X * TIME.apply("cos")])
    values = {X: np.exp(np.sin(1)), TIME: 1.0, integrators.SPAN: span}
    if method is integrators.runge_kutta:
        return np.abs(np.array(evaluate([arc], values)) - np.exp(np.sin(1 + span)))
    *controls, estimate = evaluate([X, *arc.controls, arc.error], values)
    shares = np.array([1, 0.3])
    curve = BPoly(np.array(controls, float)[:, None], [0, 1])
    return np.r_[np.abs(curve(shares) - np.exp(np.sin(1 + span * shares))), estimate]


@pytest.mark.parametrize(
    ("method", "orders"), [(integrators.runge_kutta, [5]), (integrators.dormand_prince, [6, 5, 5])]
)
def test_each_local_error_has_its_order(method, orders):
    assert (np.log2(errors(method, 0.2) / errors(method, 0.1)) > np.array(orders) - 0.5).all()


def test_a_chain_of_integrators_is_exact_at_every_instant():
    arc, _ = integrators.exact([X, Y], [Y, 6 * TIME + 2])
    controls = evaluate([X, *arc.controls], {X: 1.0, Y: -3.0, TIME: 0.0, integrators.SPAN: 2.0})
    t = np.linspace(0, 2, 9)
    np.testing.assert_allclose(BPoly(np.array(controls, float)[:, None], [0, 2])(t), 1 - 3 * t + t**2 + t**3)
    assert integrators.exact([X, Y], [Y, -X]) is None and integrators.exact([X], [X * X]) is None

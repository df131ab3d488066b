"""stljax: projected Adam on its log-sum-exp robustness, in float32, with the whole step jitted."""

import math
import time
import warnings
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from peers import TIME_LIMIT, Unsupported, limit_parts, samples, step_matrices
from stlc.ir.expr import evaluate, kinds, substitute, walk
from stlc.ir.formula import Always, And, Compare, Eventually, Or, normal_form
from stlc.ir.operators import OPERATORS
from stlc.ir.saturation import saturated

with warnings.catch_warnings():  # importing it turns every warning on
    from stljax import formula as stl

STEPS = 400  # between random restarts
RATE = 0.04, 0.002  # first and last, as shares of the input limit
TEMPERATURE = 3.0, 50.0
LARGE_NUMBER = 100.0  # its default gives NaN gradients
SPREAD = 0.1  # of a random start, as a share of the input limit

jax.config.update("jax_cpu_enable_async_dispatch", False)  # on one core, a second thread only slows it


def on_columns(expressions, leaves, rows):
    """Expressions of the leaves, for each row of a JAX array."""
    done = {leaf: rows[:, column] for column, leaf in enumerate(leaves)}
    for expr in walk(expressions):
        args = [done[arg] for arg in expr.args]
        if expr.op == "const":
            done[expr] = expr.data
        elif expr.op == "select":
            done[expr] = jnp.where(args[0] < args[1], *args[2:])
        elif expr.op == "sqrt":
            done[expr] = jnp.sqrt(args[0] + 1e-12)  # a finite slope at zero
        elif args:
            done[expr] = getattr(jnp, OPERATORS[expr.op].value.__name__)(*args)
    return [done[expr] for expr in expressions]


def translate(problem, formula, margin):
    match formula:
        case Compare():
            value = substitute([formula.value], problem.bindings)
            return stl.Predicate("", lambda states: on_columns(value, problem.x, states)[0]) > margin
        case And(parts) | Or(parts):
            join = stl.And if isinstance(formula, And) else stl.Or
            return reduce(join, [translate(problem, part, margin) for part in parts])
        case Always(window, body) | Eventually(window, body):
            operator = stl.Always if isinstance(formula, Always) else stl.Eventually
            return operator(translate(problem, body, margin), samples(problem, window))
    raise Unsupported("not run")  # its `until` takes time and memory cubic in the horizon


def specification(problem):
    parts = [translate(problem, normal_form(task.formula), task.margin) for task in problem.tasks]
    if bounds := [part for part in limit_parts(problem) if "state" in kinds(part.value)]:
        parts.append(stl.Always(translate(problem, And(tuple(bounds)), 0.0)))
    return reduce(stl.And, parts)


def planner(problem):
    formula, start = specification(problem), jnp.array(problem.initial)
    a, b, c = (jnp.array(matrix) for matrix in step_matrices(problem))
    within = substitute(saturated(problem), problem.bindings)
    reach = np.diag(evaluate(within, dict(zip(problem.u, 1e6 * np.eye(len(problem.u))))))

    def advance(state, push):
        state = (a * state).sum(axis=1) + push
        return state, state

    def robustness(inputs, temperature):
        states = jnp.vstack([start, jax.lax.scan(advance, start, inputs @ b.T + c)[1]])
        return formula.robustness(
            states, approx_method="logsumexp", temperature=temperature, large_number=LARGE_NUMBER
        )

    @jax.jit
    def step(inputs, mean, square, count):
        rate, temperature = (first + (last - first) * count / STEPS for first, last in (RATE, TEMPERATURE))
        slope, count = jax.grad(robustness)(inputs, temperature), count + 1
        mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
        inputs += rate * reach * mean / (1 - 0.9**count) / (jnp.sqrt(square / (1 - 0.999**count)) + 1e-8)
        return jnp.stack(on_columns(within, problem.u, inputs), axis=1), mean, square, count

    def iterates(seed):
        random, zeros = np.random.default_rng(seed), np.zeros((problem.steps, len(reach)), np.float32)
        while True:
            state = np.float32(SPREAD * reach * random.normal(size=zeros.shape)), zeros, zeros, np.float32(0)
            for _ in range(STEPS):
                state = step(*state)
                yield state[0]

    def first_plan(seed, accepts):
        """One pass finds the first iterate that is accepted. A second, with no checks, is timed up to it."""
        deadline = time.perf_counter() + TIME_LIMIT
        for needed, inputs in enumerate(iterates(seed), 1):  # noqa: B007
            if accepts(np.asarray(inputs, float)):
                break
            if time.perf_counter() > deadline:
                return math.inf
        began = time.perf_counter()
        *_, (_, inputs) = zip(range(needed), iterates(seed))
        inputs.block_until_ready()
        return time.perf_counter() - began

    for _ in zip(range(2), iterates(0)):  # compile
        pass
    return first_plan

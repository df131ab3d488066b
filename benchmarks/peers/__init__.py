"""Other planners, set up from a mission's IR. Each `planner(problem)` gives a function of a seed and a
judge of inputs. That function returns the seconds to the first plan that the judge accepts, or inf."""

import math

import numpy as np

from stlc.ir.calculus import jacobian
from stlc.ir.corners import smooth_parts
from stlc.ir.expr import evaluate, kinds, substitute
from stlc.ir.formula import conjuncts
from stlc.ir.system import constants, system_of

TIME_LIMIT = 10.0  # seconds, for each seed


class Unsupported(Exception):
    """The peer is not run on this mission. The message goes into the table."""


def affine(problem, expressions):
    """The matrix and offset that give the expressions from the states and inputs."""
    leaves = [*problem.x, *problem.u]
    expressions = substitute(expressions, constants(problem))
    slopes = jacobian(expressions, leaves)
    if kinds(*(slope for row in slopes for slope in row)) or kinds(*expressions) - {"state", "input"}:
        raise Unsupported("not linear")
    offset = evaluate(expressions, dict.fromkeys(leaves, 0.0))
    return np.array([[slope.data for slope in row] for row in slopes]), np.array(offset)


def step_matrices(problem):
    """A, B and c, where the next state is A x + B u + c."""
    matrix, offset = affine(problem, system_of(problem).advance())
    return *np.hsplit(matrix, [len(problem.x)]), offset


def limit_parts(problem):
    return [part for limit in problem.limits for part in conjuncts(smooth_parts(limit.formula))]


def samples(problem, window):
    """A window's ends, in steps."""
    return [round(end / problem.dt) if end < math.inf else end for end in (window.start, window.end)]

"""The kernels of a clause's template: its value with derivatives, and its bounds over a stretch of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from stlc.codegen.emit import SCALAR
from stlc.codegen.native import Kernel, build
from stlc.ir.calculus import derivatives
from stlc.ir.clauses import AHEAD, DECISIVE, Face, Template
from stlc.ir.corners import rounded
from stlc.ir.enclosure import Enclosure
from stlc.ir.expr import ZERO, Expr, is_sum_of_squares, kinds, substitute, var, variables, walk
from stlc.ir.semantics import INF, worst_if_nan

SOFTNESS, HELD_FACE = (
    var("softness"),
    var("held face"),
)  # a face's number; -1 for the best; -2 - n for the best but face n
SETTINGS = (AHEAD, SOFTNESS, HELD_FACE)  # the first scalars of a derivative kernel
VALUE, FACE, GRADIENT = range(3)  # what it writes; the Hessian's entries follow the gradient
LARGEST_CURVED = 400  # nodes of a constraint's gradient. A larger one, as of an arm, is taken to be flat.

# How far below zero a comparison may dip between samples, in units of its size. The promise is 1e-6.
TOLERANCE, EQUALITY_TOLERANCE = 1e-7, 1e-6
RADIUS = var("radius")  # of the stretch of time; infinite where the slots' rates are not known
LOW, HIGH, CENTRE, SLOWEST, FASTEST = range(5)  # the scalars of a bounds kernel, for each slot


@dataclass(frozen=True)
class Derivatives:
    """After `SETTINGS`, its scalars are the slots, each face's weight, and each moving slot's size."""

    kernel: Kernel
    hessian: tuple[tuple[int, int], ...]  # the pair of slots of each entry, in the lower triangle
    uses_sizes: bool


def derivative_kernel(template: Template, is_cost: bool) -> Derivatives:
    """A cost curves upwards and a constraint downwards. Of each, the Hessian keeps only that part."""
    weights = variables("weight", len(template.faces))
    sizes = dict(zip(template.moving, variables("size", len(template.moving))))
    steered = {slot: size for slot, size in sizes.items() if slot.kind != "time"}
    values = [face.gap if is_cost else face.value for face in template.faces]
    values = [value * weight for value, weight in zip(rounded(values, SOFTNESS, steered), weights)]
    value, face = _best(values)

    partials = derivatives(value)
    gradient = {slot: partials.get(slot, ZERO) for slot in template.moving}
    convex = {slot: gradient[slot] if is_cost else -gradient[slot] for slot in steered}
    flat = template.is_equality or all(map(is_repelling, template.faces))
    if not is_cost and (flat or len(walk(convex.values())) > LARGEST_CURVED):
        convex = {}
    hessian = _curvature(_majorised(convex) if is_cost else convex)
    outputs = [value, face, *gradient.values(), *hessian.values()]
    uses_sizes = "size" in kinds(*outputs)
    scalars = [*SETTINGS, *template.slots, *weights, *(sizes.values() if uses_sizes else ())]
    pairs = tuple((a.data[1], b.data[1]) for a, b in hessian)
    return Derivatives(build(SCALAR, [], outputs, scalars), pairs, uses_sizes)


def _best(values: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The greatest value and its place, or the value that `HELD_FACE` names."""
    if len(values) == 1:
        return values[0], ZERO
    best, face = values[0], ZERO
    highest = -INF
    for number, value in enumerate(values):
        barred = HELD_FACE.below(
            0, 1 - (HELD_FACE + 2 + number).apply("abs"), (HELD_FACE - number).apply("abs")
        )
        score = barred.below(0.5, worst_if_nan(value), -INF)
        best, face = highest.below(score, value, best), highest.below(score, number, face)
        highest = highest.at_least(score)
    return best, face


def is_repelling(face: Face) -> bool:
    """Whether it keeps a plan out of a round region, which the plan may pass on either side."""
    value = face.gap
    while value.op == "sub" and "state" not in kinds(value.args[1]):
        value = value.args[0]
    return "state" in kinds(value) and is_sum_of_squares(value.args[0] if value.op == "sqrt" else value)


def _majorised(gradient: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """Newton's step overshoots a rounded corner. Holding most of its radius gives a parabola above it."""
    radii = [e for e in walk(gradient.values()) if e.op == "sqrt" and "softness" in kinds(e.args[0])]
    held = {radius: 0.1 * radius.apply("frozen") + 0.9 * radius for radius in radii}
    return dict(zip(gradient, substitute(gradient.values(), held)))


def _curvature(gradient: dict[Expr, Expr]) -> dict[tuple[Expr, Expr], Expr]:
    """The Hessian's lower triangle, trimmed so that no variable, and no pair of them, curves downwards."""
    second = {slot: derivatives(partial) for slot, partial in gradient.items()}
    diagonal = {slot: ZERO.at_least(row[slot]) for slot, row in second.items() if slot in row}
    found = {(slot, slot): value for slot, value in diagonal.items() if value is not ZERO}
    for a in diagonal:
        for b in second[a]:
            if b in diagonal and b.data[1] < a.data[1]:
                bound = (diagonal[a] * diagonal[b]).apply("sqrt")
                found[a, b] = (-bound).at_least(second[a][b]).at_most(bound)
    return found


def bounds_kernel(template: Template) -> Kernel:
    """A clause's least and greatest value, and one in the middle.

    Its scalars are `RADIUS`, `AHEAD`, and then five for each slot and each face's weight. Each face has the
    tighter of two bounds: the natural interval extension, and the mean-value form, whose excess shrinks
    with the square of the radius.
    """
    slots = [*template.slots, *variables("weight", len(template.faces))]
    given = [variables(f"slot {place}", 5) for place in range(len(slots))]
    enclosure = Enclosure({slot: (each[LOW], each[HIGH]) for slot, each in zip(slots, given)})
    centres = {slot: each[CENTRE] for slot, each in zip(slots, given)}
    rates = {slot: (each[SLOWEST], each[FASTEST]) for slot, each in zip(template.moving, given)}
    bounds = []
    for face, weight in zip(template.faces, slots[len(template.slots) :]):
        gap = (face.gap - face.margin * AHEAD) * weight
        (centre,) = substitute([gap], centres)
        low, high = enclosure.of(gap)
        (slowest, fastest), *_ = enclosure.rates([gap], rates)
        reach = RADIUS.below(INF, RADIUS * fastest.apply("max", -slowest), INF)
        low, high = low.apply("fmax", centre - reach), high.apply("fmin", centre + reach)
        low = centre.apply("abs").below(INF, low, centre)  # a NaN is no proof
        # An obstacle that includes its edge gets none, or a plan could slip between two that touch.
        tolerance = -1e-13 if face.strict and len(template.faces) > 1 else TOLERANCE
        bounds.append(_tolerated(face, low, high, centre, tolerance))
    outputs = [reduce(Expr.at_least, map(worst_if_nan, ends)) for ends in zip(*bounds)]
    return build(SCALAR, [], outputs, [RADIUS, AHEAD, *(scalar for each in given for scalar in each)])


def _tolerated(face: Face, low: Expr, high: Expr, centre: Expr, tolerance: float) -> tuple[Expr, ...]:
    if face.equality:
        least, most = low.at_least(-high).at_least(0), high.apply("max", -low)
        return tuple(EQUALITY_TOLERANCE - size for size in (most, least, centre.apply("abs")))
    if not kinds(face.gap) & {"state", "time"} and (face.strict or face.is_decided):
        # It is constant over a step, so a tie is no matter of rounding.
        if face.strict:
            return tuple(ZERO.below(end, DECISIVE, -DECISIVE) for end in (low, high, centre))
        return low, high, centre
    return low + tolerance, high + tolerance, centre + tolerance

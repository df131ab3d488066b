"""The cost as a linear program can take it: linear terms, and squares that are bounded below by tangents.

More tangents make the bound exact at a plan (Kelley, 1960; Duran and Grossmann, 1986).
"""

import numpy as np

from stlc.ir.calculus import gradient
from stlc.ir.corners import summands
from stlc.ir.expr import ZERO, Expr, substitute, total, walk
from stlc.ir.integrators import is_affine
from stlc.planning.instance import Instance
from stlc.solvers.baselines.linear.piecewise import Lineariser, Side
from stlc.solvers.baselines.linear.program import Affine, Box, LinearProgram, Rows
from stlc.solvers.baselines.linear.scope import degree

LEVELS = 0.5 ** np.arange(7)  # the first tangents of a square, as shares of its range
FLAT = 1e-10  # of a quadratic's greatest curvature: less counts as none


class CostTerms:
    """The cost is the sum of `linear`, and of each of `squares` times its weights.

    It is `whole` unless a term had to be left out.
    """

    def __init__(self, instance: Instance, samples: Lineariser) -> None:
        self._instance = instance
        self.linear: list[Affine] = []
        self.squares: list[tuple[Affine, np.ndarray]] = []
        self.whole = True
        if instance.problem.cost is None:
            return
        requirements, steps = instance.model.requirements, instance.problem.steps
        for numbers, instants in ((requirements.running, range(steps)), (requirements.terminal, [steps])):
            for number in numbers:
                self._add(requirements.clauses[number].faces[0].gap, samples.only(np.array(instants)))

    def _add(self, value: Expr, at: Lineariser) -> None:
        quadratic = {}
        for term, factor in summands(value, lambda expr: at.known(expr) is not None).items():
            order = degree(term, self._instance.model)
            if order <= 1:
                self.linear.append(at.rows(term * factor, Side.ABOVE))
            elif order == 2 and term.op == "mul":
                quadratic[term] = factor
            else:
                self.whole = False
        squares = [term for term, factor in quadratic.items() if _is_square(term, at.known(factor))]
        if len(squares) < len(quadratic):
            smooth = [term for term in quadratic if is_affine(term.args, set(at.unknown))]
            if self._add_convex(total(term * quadratic[term] for term in smooth), at):
                quadratic = {term: factor for term, factor in quadratic.items() if term not in smooth}
        for term, factor in quadratic.items():
            if term not in squares:
                self.whole = False
                continue
            base = term.args[0]
            never_negative = base.op == "abs" or (base.op == "max" and ZERO in base.args)
            rows = at.rows(base, Side.ABOVE if never_negative else Side.EXACT)
            self.squares.append((rows, at.rows(factor, Side.EXACT).offsets))

    def _add_convex(self, quadratic: Expr, at: Lineariser) -> bool:
        """A quadratic with cross terms, as squares along its Hessian's eigenvectors. False unless convex."""
        model, scales = self._instance.model, self._instance.scales
        leaves = [leaf for leaf in walk([quadratic]) if leaf.kind in ("state", "input")]
        places = [model.columns[leaf] for leaf in leaves]
        centre = dict(zip(leaves, scales.trim[places]))
        slopes = gradient(quadratic, leaves)
        entries = [[at.known(entry) for entry in gradient(slope, leaves)] for slope in slopes]
        value, *slopes = substitute([quadratic, *slopes], centre)
        if not leaves or at.known(value) is None or any(each is None for row in entries for each in row):
            return False
        sizes = scales.sizes[places]
        curvatures, directions = np.linalg.eigh(np.array(entries).T * np.outer(sizes, sizes))
        least = FLAT * np.abs(curvatures).max()
        if curvatures.min() < -least:
            return False
        offsets = [at.unknown[leaf] - origin for leaf, origin in centre.items()]
        self.linear.append(at.rows(value, Side.EXACT))
        self.linear += [offset * at.known(slope) for offset, slope in zip(offsets, slopes)]
        for curvature, direction in zip(curvatures.T, directions.T):
            first, *others = (
                offset * (share / size) for offset, share, size in zip(offsets, direction, sizes)
            )
            self.squares.append((sum(others, first), np.where(curvature > least, curvature / 2, 0)))
        return True


def _is_square(term: Expr, weights: np.ndarray | None) -> bool:
    return term.args[0] is term.args[1] and weights is not None and bool((weights >= 0).all())


class Epigraph:
    """The objective, with a variable above each square. The cost is `scale` times it, plus `constant`."""

    def __init__(self, program: LinearProgram, terms: CostTerms, box: Box) -> None:
        self.whole = terms.whole
        self._squares: list[tuple[Affine, Affine, np.ndarray]] = []  # the base, the variable and the weights
        parts = list(terms.linear)
        for bases, weights in terms.squares:
            bases, weights = bases[weights > 0], weights[weights > 0]
            reach = _reach(Rows([bases]), box)
            above = program.variables(len(bases), low=0.0)
            self._squares.append((bases * (1 / reach), above, weights * reach**2))
            parts.append(above * (weights * reach**2))
        rows = Rows(parts)
        slopes = np.bincount(rows.columns, rows.slopes, len(program.low))
        self.constant, self.scale = rows.offsets.sum(), np.abs(slopes).max(initial=0) or 1.0
        self.objective = slopes / self.scale
        self.tangents = [
            above - at * (2 * bases - at) for bases, above, _ in self._squares for at in (*LEVELS, *-LEVELS)
        ]

    @property
    def has_squares(self) -> bool:
        return bool(self._squares)

    @property
    def squared(self) -> np.ndarray:
        """The numbers of the variables that a square reads."""
        return Rows([bases for bases, _, _ in self._squares]).columns

    def touching(self, point: np.ndarray, share: float = 0.0) -> list[Affine]:
        """Tangents at a point. There are none if it underrates the cost by no more than a `share`."""
        values = [bases.at(point) for bases, _, _ in self._squares]
        errors = [
            weights * (at**2 - above.at(point)) for (_, above, weights), at in zip(self._squares, values)
        ]
        allowed = share * abs(self.cost(point))
        if share and sum(error.sum() for error in errors) <= allowed:
            return []
        least = allowed / max(sum(map(len, errors)), 1) if share else -np.inf
        return [
            (above - at * (2 * bases - at))[error > least]
            for (bases, above, _), at, error in zip(self._squares, values, errors)
        ]

    def cost(self, point: np.ndarray) -> float:
        """As the tangents have it."""
        return float(self.objective @ point[: len(self.objective)] * self.scale + self.constant)


def _reach(rows: Rows, box: Box) -> np.ndarray:
    """How large each row can be, but no more than a few times what is usual for it."""
    reach = np.abs(rows.bounds(*box)).max(axis=0)
    usual = np.abs(rows.offsets) + rows.row_sums(np.abs(rows.slopes))
    known = np.isfinite(reach) & (reach > 1e-6 * usual)
    return np.where(known, np.minimum(reach, 4 * usual), usual + (usual == 0))

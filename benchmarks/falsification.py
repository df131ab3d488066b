"""Simulations until a counterexample: `falsify` against PSY-TaLiRo, CMA-ES and uniform sampling.

uv pip install --group peers
python benchmarks/falsification.py [--seeds N] [--budget N] [--alone] [PROBLEM ...]

Each cell is the median over the seeds, with a miss counted as the budget, and then how many seeds found one.
The peers minimise the same robustness over the params and over inputs of 5 or 20 even pieces, whichever
serves each better on each problem.
"""

import argparse
import itertools
import time
from contextlib import suppress
from functools import partial

import numpy as np
from falsification_problems import PROBLEMS
from measuring import table

import stlc
from stlc.studies.falsify.stimuli import Space

PIECES = 5, 20


class Finished(Exception):
    pass


def psy_taliro(cost, size, seed):
    from staliro.optimizers import DualAnnealing, Optimizer
    from staliro.signals import Interval

    class Objective:
        def eval_sample(self, sample):
            return cost(np.array(sample.values))

    for restart in itertools.count():
        params = Optimizer.Params(seed + 1000 * restart, ARGS.budget, [Interval(-1, 1)] * size)
        DualAnnealing().optimize(Objective(), params)


def cma_es(cost, size, seed):
    import cma

    for restart in itertools.count():
        options = {"bounds": [-1, 1], "seed": 1 + seed + 1000 * restart, "verbose": -9}
        cma.CMAEvolutionStrategy(np.zeros(size), 0.6, options).optimize(cost)


def uniform(cost, size, seed):
    rng = np.random.default_rng(seed)
    while True:
        cost(rng.uniform(-1, 1, size))


def with_peer(peer, pieces, spec, simulate, seed):
    """The simulations that it took, and whether it found a counterexample."""
    problem, values = spec.problem, []
    space, inputs = Space(problem, np.random.default_rng(0)), len(problem.u)
    held = np.minimum(np.arange(problem.steps + 1) * pieces // problem.steps, pieces - 1)
    uncertain = [param.name for param in problem.params if param.offset in problem.ranges]

    def cost(point):
        levels = space.input_values(point[: pieces * inputs].reshape(pieces, inputs)[held])
        signals = {each.name: np.ascontiguousarray(row) for each, row in zip(problem.inputs, levels.T)}
        params = dict(zip(uncertain, space.param_values(point[pieces * inputs :])))
        values.append(spec.robustness(simulate(signals, params)))
        if values[-1] < 0 or len(values) == ARGS.budget:
            raise Finished
        return values[-1]

    with suppress(Finished):
        peer(cost, pieces * inputs + len(uncertain), seed)
    return len(values), values[-1] < 0


def with_stlc(spec, simulate, seed):
    found = spec.falsify(simulate, budget=ARGS.budget, seed=seed)
    if found.status == "falsified":
        assert spec.robustness(simulate(found.inputs, found.params)) <= 0
    return found.simulations, found.status == "falsified"


def measured(search):
    counts, found = np.transpose([search(seed) for seed in range(ARGS.seeds)])
    return np.median(counts), int(found.sum()), counts.sum()


def rows():
    ratios = []
    for name in ARGS.problems or PROBLEMS:
        text, simulate = PROBLEMS[name]
        spec, began = stlc.parse(text), time.process_time()
        cells = [measured(partial(with_stlc, spec, simulate))]
        each = (time.process_time() - began) / cells[0][2]
        for peer in () if ARGS.alone else (psy_taliro, cma_es, uniform):
            tried = [measured(partial(with_peer, peer, pieces, spec, simulate)) for pieces in PIECES]
            cells.append(min(tried, key=lambda cell: (cell[0], -cell[1])))
        ratios.append(cells[0][0] / min((cell[0] for cell in cells[1:]), default=np.nan))
        counts = [f"{median:g} ({found})" for median, found, _ in cells]
        yield [name, *counts, *[""] * (4 - len(counts)), f"{ratios[-1]:.2f}", f"{1e3 * each:.0f}"]
    yield ["median", "", "", "", "", f"{np.median(ratios):.2f}", ""]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--budget", type=int, default=300)
    parser.add_argument("--alone", action="store_true", help="without the peers")
    ARGS = parser.parse_args()
    table(["problem", "stlc", "PSY-TaLiRo", "CMA-ES", "uniform", "stlc / best", "stlc's ms each"], rows())

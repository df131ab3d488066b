"""The path-integral update on the knots of a feedforward (Varnai 2019, eq. 5.7), with its sampling.

Each generation draws knots from a diagonal Gaussian and rolls them out. A rollout's weight is
exp(-h (J - least J) / (J at the elite quantile - least J)), and the Gaussian moves to the weighted moments.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import SIXTEEN, WIDTH, call, inner, load, loop, splat, store
from stlc.codegen.signatures import Floats1, Floats2, Singles2, Singles3
from stlc.runtime.scans import run_steps

FINER = 10  # points to a step, where rollouts are also scored between samples
DISCRIMINATION, ELITE = 3.0, 0.12  # h and ε of thesis eq. 5.7
MEMORY = 0.6  # the share of its spread that a knot keeps from one generation to the next
HEADWAY = 0.1  # a share of the best score
_VECTOR = 4 * WIDTH  # bytes


class Lanes(NamedTuple):
    """Addresses: a kernel comes with its row table and scalars."""

    noise: tuple[int, int, int]
    rollout: tuple[int, int, int]
    feedforward: int
    trace: int  # states, then inputs
    fine_trace: int  # 0 where the fine grid is not searched
    scoring: tuple[int, int]  # the program on the samples, and on the fine grid
    outputs: tuple[int, int, int]  # shortfall, cost, and shortfall on the fine grid
    states: int  # those that move between samples
    rows: int  # of the trace


@inner
def _score(lanes: Lanes, knots: int, count: int, base: np.ndarray, start: int) -> None:
    """Roll out and score sixteen sets of knots, `count` for each input."""
    inputs, steps = base.shape
    pace = (count - 1) / max(steps - 1 - start, 1)
    for j in range(inputs):
        for k in range(start, steps):
            place = (k - start) * pace
            knot = min(int(place), count - 2)
            left, right = load(SIXTEEN, knots, j * count + knot), load(SIXTEEN, knots, j * count + knot + 1)
            value = splat(SIXTEEN, base[j, k]) + left + splat(SIXTEEN, place - knot) * (right - left)
            store(lanes.feedforward, j * (steps + 1) + k, value)
    call(lanes.rollout[0], lanes.rollout[1], lanes.rollout[2], start, steps)
    for grid in range(2 if lanes.fine_trace else 1):
        for row in range(lanes.rows * grid):
            source = lanes.trace + row * (steps + 1) * _VECTOR
            for k in range(steps + 1):
                value = load(SIXTEEN, source, k)
                rise = load(SIXTEEN, source, min(k + (row < lanes.states), steps)) - value
                for part in range(FINER if k < steps else 1):
                    between = value + splat(SIXTEEN, part / FINER) * rise
                    store(lanes.fine_trace, row * (FINER * steps + 1) + FINER * k + part, between)
        run_steps(SIXTEEN, lanes.scoring[grid])


@loop
def explore(
    lanes: Lanes,
    base: Floats2,
    knots: Floats2,
    samples: Singles3,
    results: Singles2,
    key: Floats1,
    start: int,
    generations: int,
    patience: int,
    cost_weight: float,
) -> tuple[float, float, int]:
    """Lower shortfall + cost_weight × cost. With no cost_weight, stop at the first rollout with no shortfall.

    It also stops after `patience` generations in which the best has not gained `HEADWAY`.
    `knots` holds the mean, the spread and the best so far, by input and knot. `results` is scratch
    for the lanes' outputs and the samples' scores. Returns the best's shortfall and score, and the
    generations run.
    """
    count, size, blocks = len(knots[0]) // len(base), len(knots[0]), len(samples)
    population, best, best_shortfall = blocks * WIDTH, np.inf, np.inf
    to_beat, deadline = np.inf, patience
    for generation in range(generations):
        key[0] += 1
        call(lanes.noise[0], lanes.noise[1], lanes.noise[2], 0, (blocks * size + 1) // 2)
        for block in range(blocks):
            address = samples.ctypes.data + block * size * _VECTOR
            for d in range(size):
                draw = splat(SIXTEEN, knots[0, d]) + splat(SIXTEEN, knots[1, d]) * load(SIXTEEN, address, d)
                store(address, d, draw)
                if block == 0:
                    samples[0, d, 0], samples[0, d, 1] = knots[0, d], knots[2, d]
            _score(lanes, address, count, base, start)
            for output in range(3 if lanes.fine_trace else 2):
                store(results.ctypes.data, output, load(SIXTEEN, lanes.outputs[output], 0))
            for lane in range(WIDTH):
                shortfall = results[0, lane] + (results[2, lane] / FINER if lanes.fine_trace else 0)
                score = shortfall + cost_weight * results[1, lane]
                results[3 + block, lane] = score if abs(score) < 1e30 else 1e30
                if -1e30 < score < best:
                    best, best_shortfall = score, shortfall
                    for d in range(size):
                        knots[2, d] = samples[block, d, lane]
            if best_shortfall == 0 and cost_weight == 0:
                return best_shortfall, best, generation + 1
        if best < to_beat:
            to_beat, deadline = best - HEADWAY * abs(best), generation + patience
        elif generation >= deadline:
            return best_shortfall, best, generation + 1

        least, elite, total = np.inf, np.inf, 0.0
        for i in range(population):
            score, better = results[3 + i // WIDTH, i % WIDTH], 0
            for block in range(blocks):
                for lane in range(WIDTH):
                    better += results[3 + block, lane] < score
            least, elite = min(least, score), min(elite, score) if better >= ELITE * population else elite
        for i in range(population):
            excess = (results[3 + i // WIDTH, i % WIDTH] - least) / (elite - least + 1e-30)
            weight = np.exp(-DISCRIMINATION * excess) if excess < 4 else 0.0
            results[3 + i // WIDTH, i % WIDTH], total = weight, total + weight
        for d in range(size):
            shift = square = 0.0
            for block in range(blocks):
                for lane in range(WIDTH):
                    offset = samples[block, d, lane] - knots[0, d]
                    shift += results[3 + block, lane] * offset
                    square += results[3 + block, lane] * offset * offset
            knots[0, d] += shift / total
            knots[1, d] = np.sqrt(MEMORY * knots[1, d] ** 2 + (1 - MEMORY) * square / total)
    return best_shortfall, best, generations

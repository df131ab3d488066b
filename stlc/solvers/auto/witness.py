"""Which comparisons, at which samples, carry a formula: its witnesses.

Going down from the root, `and` and `always` pass a requirement to all their parts. `or`,
`eventually` and `until` pass it to the part, or the time, that holds best.
"""

import numpy as np

from stlc.codegen.jit import ONE_TRACE, compiled, inlined, inner, load
from stlc.runtime.scans import run_steps
from stlc.runtime.stepping import FINER

TERM, AND, OR, ALWAYS, EVENTUALLY, UNTIL, RELEASE, PREVIOUS = range(8)
# A node's columns. Its children are `links[FIRST:LAST]`, and a comparison's term is in FIRST.
# Its window is [NEAR, FAR) samples away, in the direction WAY. VALUES is its robustness's address.
KIND, FIRST, LAST, NEAR, FAR, WAY, VALUES = range(7)


@inlined
def _value(nodes: np.ndarray, node: int, sample: int) -> float:
    return load(ONE_TRACE, nodes[node, VALUES], sample)


@inner
def _witness_time(nodes: np.ndarray, node: int, keep: int, goal: int, now: int, far: int, stride: int) -> int:
    """How far from now `goal` holds best, the furthest of equals. Samples beat the fine grid if they can."""
    best, best_delay, broken, least = -np.inf, -1, 0.0, np.inf
    for delay in range(far):
        then = now + nodes[node, WAY] * delay
        if delay >= nodes[node, NEAR]:
            value = _value(nodes, goal, then)
            score = broken + min(value, 0.0)
            if score == 0:
                score = min(value, least) + 1e-3 * value + (1e6 if stride > 1 and then % stride == 0 else 0.0)
            if score >= best:
                best, best_delay = score, delay
        if keep != goal:
            value = _value(nodes, keep, then)
            broken, least = broken + min(value, 0.0), min(least, value)
    return best_delay


@compiled
def select(
    plan: int, nodes: np.ndarray, links: np.ndarray, required: np.ndarray, need: np.ndarray, offset: int
) -> None:
    """Spread `required[node, sample]` from the roots down, and mark `need[term, offset + sample]`.

    Children come before their parents. `plan` computes the nodes' robustness; `offset` is 0 on the
    samples, and past them on the fine grid.
    """
    run_steps(ONE_TRACE, plan)
    size, stride = required.shape[1], FINER if offset else 1
    for node in range(len(nodes) - 1, -1, -1):
        kind, first, last = nodes[node, KIND], nodes[node, FIRST], nodes[node, LAST]
        near, way, covered = nodes[node, NEAR], nodes[node, WAY], -1
        for ahead in range(size):
            now = ahead if way > 0 else size - 1 - ahead
            if not required[node, now]:
                continue
            required[node, now] = False
            if kind == TERM:
                need[first, offset + now] = True
                continue
            if first == last:
                continue
            left, right, far = links[first], links[last - 1], min(nodes[node, FAR], size - ahead)
            if kind == AND:
                for link in range(first, last):
                    required[links[link], now] = True
            elif kind == OR:
                for link in range(first + 1, last):
                    if _value(nodes, links[link], now) > _value(nodes, left, now):
                        left = links[link]
                required[left, now] = True
            elif kind == PREVIOUS:
                if now >= stride:
                    required[left, now - stride] = True
            elif kind == ALWAYS:
                for delay in range(max(near, covered - ahead), far):
                    required[left, now + way * delay] = True
                covered = ahead + far
            elif kind == RELEASE:
                freest, freest_at = -np.inf, now
                for delay in range(far):
                    then = now + way * delay
                    if delay >= near and freest > _value(nodes, right, then):
                        required[left, freest_at] = True
                        break
                    required[right, then] |= delay >= near
                    if _value(nodes, left, then) > freest:
                        freest, freest_at = _value(nodes, left, then), then
            elif covered < ahead + near:  # a witness serves until it leaves the window
                delay = _witness_time(nodes, node, left, right, now, far, stride)
                if delay >= 0:
                    required[right, now + way * delay] = True
                    covered = ahead + delay
                    for before in range(delay if kind == UNTIL else 0):
                        required[left, now + way * before] = True

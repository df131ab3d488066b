"""The loop that picks witnesses: the clauses, and the times, that carry a formula.

Going down from the root, `and` and `always` pass a requirement to all their parts. `or`, `eventually`
and `until` pass it to the part, or the time, that holds best.
"""

import numpy as np

from stlc.codegen.jit import ONE_TRACE, inlined, inner, load, loop
from stlc.codegen.signatures import Flags2, Ints1, Ints2

LEAF, AND, OR, ALWAYS, EVENTUALLY, UNTIL, RELEASE, PREVIOUS = range(8)
# A node's columns. Its children are `links[FIRST:LAST]`, and a leaf's row of `needed` is in FIRST.
# Its window is [NEAR, FAR) cells away, in the direction WAY. VALUES is the address of its robustness.
KIND, FIRST, LAST, NEAR, FAR, WAY, VALUES = range(7)
TIE_BREAK = 1e-3  # the weight of a goal's own robustness, where what is kept until then decides


@inlined
def _value(nodes: np.ndarray, node: int, cell: int) -> float:
    return load(ONE_TRACE, nodes[node, VALUES], cell)


@inner
def _best_delay(nodes: np.ndarray, node: int, kept: int, goal: int, now: int, far: int, stride: int) -> int:
    """How far from now `goal` holds best, the furthest of equals. It is at a sample if the window has one."""
    best, best_delay, best_is_sample = -np.inf, -1, False
    shortfall, least = 0.0, np.inf  # of what must be kept until then
    for delay in range(far):
        then = now + nodes[node, WAY] * delay
        is_sample = then % stride == 0
        if delay >= nodes[node, NEAR] and (is_sample or not best_is_sample):
            value = _value(nodes, goal, then)
            score = shortfall + min(value, 0.0)
            if score == 0:
                score = min(value, least) + TIE_BREAK * value
            if score >= best or is_sample != best_is_sample:
                best, best_delay, best_is_sample = score, delay, is_sample
        if kept != goal:
            value = _value(nodes, kept, then)
            shortfall += min(value, 0.0) / stride
            least = min(least, value)
    return best_delay


@loop
def select(nodes: Ints2, links: Ints1, required: Flags2, needed: Flags2, stride: int) -> None:
    """Spread `required[node, cell]` from the roots down, clearing it, and mark `needed[leaf, cell]`.

    Children come before their parents. There are `stride` cells to a step.
    """
    size = required.shape[1]
    for node in range(len(nodes) - 1, -1, -1):
        kind, first, last = nodes[node, KIND], nodes[node, FIRST], nodes[node, LAST]
        near, way = nodes[node, NEAR], nodes[node, WAY]
        covered = -1  # how far the marks made so far reach
        for ahead in range(size):
            now = ahead if way > 0 else size - 1 - ahead
            if not required[node, now]:
                continue
            required[node, now] = False
            if kind == LEAF:
                needed[first, now] = True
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
                    if then % stride == 0 and _value(nodes, left, then) > freest:
                        freest, freest_at = _value(nodes, left, then), then
            elif covered < ahead + near:  # a witness serves until it leaves the window
                delay = _best_delay(nodes, node, left, right, now, far, stride)
                if delay >= 0:
                    required[right, now + way * delay] = True
                    covered = ahead + delay
                    for before in range(delay if kind == UNTIL else 0):
                        required[left, now + way * before] = True

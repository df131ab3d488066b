"""Where clauses may fail along a curve: branch and bound with interval arithmetic.

Two trees are descended together. One halves time: first over the curve's pieces, and then within one
piece. The other halves a set of clauses of one template, such as a map's obstacles, whose scalars are
then intervals too. So one bound clears many obstacles over many steps, and the work is in proportion
to what the curve comes near.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import call, inner, loop
from stlc.codegen.signatures import Flags1, Floats1, Floats2, Floats3, Ints1, Ints2
from stlc.runtime.clause_kernels import CENTRE, FASTEST, HIGH, LOW, SLOWEST

# The columns of `Tree.nodes`. A node with one member is a clause, whose number is in LEFT.
KERNEL, SLOTS, SLOT_COUNT, MEMBERS, LEFT, RIGHT = range(6)
CLAUSE, START, END, VALUE = range(4)  # of a cell that is found. Times count in pieces.
CONTROLS = 5  # the control points of a piece, which is a quartic Bézier curve
COARSE = 7  # halvings of a piece, once the budget is spent


class Tree(NamedTuple):
    nodes: Ints2
    slots: Ints1  # a column of the curve, or that many places past them in `scalars`
    scalars: Floats2  # a row of the least and greatest value for each


class Search(NamedTuple):
    depth: int  # halvings of a piece. At zero, each piece that is not proved is found, and none is halved.
    budget: int  # of bounds, for each root
    first_only: bool  # a piece in which a cell was found is not searched further
    padding: Floats1  # by column: how far the curve may move, where `depth` is zero
    margins: bool = False  # whether they count


class Scratch(NamedTuple):
    frame: Floats1  # a kernel's scalars
    results: Floats1  # its low, high and centre
    outputs: Ints1  # their addresses
    stack: Ints2
    controls: Floats1


@loop
def enclose(curve: Floats3, boxes: Floats3) -> None:
    """Fill a binary heap of boxes, [node, column, low or high], whose leaves hold the curve's pieces."""
    leaves = len(boxes) // 2
    for node in range(len(boxes) - 1, 0, -1):
        for column in range(curve.shape[1]):
            if node < leaves:
                low = min(boxes[2 * node, column, 0], boxes[2 * node + 1, column, 0])
                high = max(boxes[2 * node, column, 1], boxes[2 * node + 1, column, 1])
            else:
                piece = min(node - leaves, len(curve) - 1)
                low, high = np.inf, -np.inf
                for index in range(CONTROLS):
                    low, high = min(low, curve[piece, column, index]), max(high, curve[piece, column, index])
            boxes[node, column, 0], boxes[node, column, 1] = low, high


@inner
def _restrict(controls: np.ndarray, start: float, end: float, frame: np.ndarray, at: int) -> None:
    """Bound part of a piece by its own control points, which de Casteljau's algorithm gives."""
    for stage in range(1, CONTROLS):
        for index in range(CONTROLS - 1, stage - 1, -1):
            controls[index] = controls[index - 1] + end * (controls[index] - controls[index - 1])
    share = start / end
    for stage in range(1, CONTROLS):
        for index in range(CONTROLS - stage):
            controls[index] += share * (controls[index + 1] - controls[index])
    low = high = controls[0]
    slowest, fastest = np.inf, -np.inf
    for index in range(1, CONTROLS):
        low, high = min(low, controls[index]), max(high, controls[index])
        rate = (CONTROLS - 1) * (controls[index] - controls[index - 1])
        slowest, fastest = min(slowest, rate), max(fastest, rate)
    middle = (controls[0] + controls[4] + 4 * (controls[1] + controls[3]) + 6 * controls[2]) / 16
    frame[at + LOW], frame[at + HIGH], frame[at + CENTRE] = low, high, min(max(middle, low), high)
    frame[at + SLOWEST], frame[at + FASTEST] = slowest, fastest


@loop
def search(
    tree: Tree,
    roots: Ints2,
    curve: Floats3,
    boxes: Floats3,
    options: Search,
    scratch: Scratch,
    found: Floats2,
    marks: Flags1,
) -> int:
    """List the cells in which a clause fails, and return their number, which may exceed the room in `found`.

    Each of `roots` is a node, its first piece, the piece after its last, and room for two results:
    whether its budget ran out, and how many bounds it took. `marks` is set at each piece that has a cell.
    """
    frame, stack, results = scratch.frame, scratch.stack, scratch.results
    leaves, width, count = len(boxes) // 2, curve.shape[1], 0
    frame[1] = options.margins
    for root in range(len(roots)):
        stack[0, 0], stack[0, 1], stack[0, 2] = roots[root, 0], 1, 0
        height, spent = 1, 0
        while height:
            height -= 1
            node, cell, level = stack[height, 0], stack[height, 1], stack[height, 2]
            length = leaves / (1 << level)
            start = (cell - (1 << level)) * length
            piece = int(start)
            if start >= roots[root, 2] or start + length <= roots[root, 1]:
                continue
            if options.first_only and length <= 1 and marks[piece]:
                continue
            is_clause = tree.nodes[node, MEMBERS] == 1
            along = is_clause and length <= 1 and options.depth > 0
            frame[0] = 0.5 if along else np.inf
            for slot in range(tree.nodes[node, SLOT_COUNT]):
                column, at = tree.slots[tree.nodes[node, SLOTS] + slot], 2 + 5 * slot
                if column >= width:
                    frame[at + LOW], frame[at + HIGH] = (
                        tree.scalars[column - width, 0],
                        tree.scalars[column - width, 1],
                    )
                    frame[at + CENTRE] = frame[at + LOW]
                elif along:
                    for index in range(CONTROLS):
                        scratch.controls[index] = curve[piece, column, index]
                    _restrict(scratch.controls, start - piece, start - piece + length, frame, at)
                else:
                    box = cell if length >= 1 else leaves + piece
                    frame[at + LOW] = boxes[box, column, 0] - options.padding[column]
                    frame[at + HIGH] = boxes[box, column, 1] + options.padding[column]
                    frame[at + CENTRE] = (frame[at + LOW] + frame[at + HIGH]) / 2
            call(tree.nodes[node, KERNEL], scratch.outputs.ctypes.data, frame.ctypes.data, 0, 1)
            spent += 1
            if results[LOW] >= 0:
                continue

            if not is_clause and length <= tree.nodes[node, MEMBERS]:
                for side in (RIGHT, LEFT):
                    stack[height, 0], stack[height, 1], stack[height, 2] = tree.nodes[node, side], cell, level
                    height += 1
                continue
            depth = options.depth if spent < options.budget else min(options.depth, COARSE)
            finest = length * (1 << depth) <= 1
            fails = along and (results[HIGH] < 0 or (options.first_only and results[CENTRE] < 0))
            if not (finest or fails):
                for half in (1, 0):
                    stack[height, 0], stack[height, 1], stack[height, 2] = node, 2 * cell + half, level + 1
                    height += 1
                continue
            if depth < options.depth:
                roots[root, 3] = 1
            if along and results[CENTRE] >= 0:
                continue

            marks[piece] = True
            last = min(count, len(found)) - 1
            clause = tree.nodes[node, LEFT]
            if along and count and found[last, CLAUSE] == clause and found[last, END] == start:
                found[last, END], found[last, VALUE] = (
                    start + length,
                    min(found[last, VALUE], results[CENTRE]),
                )
                continue
            if count < len(found):
                found[count, CLAUSE], found[count, START] = clause, start
                found[count, END], found[count, VALUE] = start + length, results[CENTRE]
            count += 1
        roots[root, 4] = spent
    return count

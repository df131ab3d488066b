"""Clauses at points of a path, and their least values between its nodes.

Between the three nodes of a segment, each variable follows the parabola through them. A clause's least
value over a segment is found by bisection on the sign of its rate of change. The two tangents at the
last bracket meet at that value, and the blend of their gradients is its gradient (Danskin's theorem).
This holds both where a path grazes a round obstacle and where it passes the corner of a box.
"""

from typing import NamedTuple

import numpy as np

from stlc.codegen.jit import call, inlined, inner, loop
from stlc.codegen.signatures import Flags1, Floats1, Floats2, Ints1, Ints2
from stlc.runtime.clause_kernels import FACE, GRADIENT, SETTINGS, VALUE

# The columns of `Table.clauses`. Its slots and its Hessian's pairs are ranges of `slots` and `pairs`.
KERNEL, SLOTS, MOVING, SLOT_COUNT, PAIRS, PAIR_COUNT, SOFTNESS = range(7)
# The columns of `Items.rows`. An item's kernel writes from RECORD on, in `Items.records`.
CLAUSE, NODE, RECORD, HELD_FACE, AHEAD = range(5)
START, END, LEAST = range(3)  # of `Items.shares`, as shares of the segment that starts at NODE
FIRST_SLOT = len(SETTINGS)
BISECTIONS = 12
ALONG = 0.3  # a face's rate against the next face's, under which a path runs along it
CANCELLED = 0.1  # a blended gradient's squared length, against its parts', where they face each other


class Table(NamedTuple):
    """One thread's view of a set of clauses."""

    clauses: Ints2
    slots: Ints1  # a path's column, or that many places past them in `scalars`
    pairs: Ints2
    continuous: Flags1  # by column: whether it changes between nodes
    sizes: Floats1  # by column
    scalars: Floats1
    first_sample: int  # the place in `scalars` of the flag for `prev`
    frame: Floats1  # a kernel's scalars
    rates: Floats1  # of its moving slots
    spare: Floats1  # a gradient


class Items(NamedTuple):
    """Each is a clause at a point, or at its least between START and END if END is later."""

    rows: Ints2
    shares: Floats2
    values: Floats1
    records: Floats1
    outputs: Ints1  # the addresses of the first records, which are the kernels' table


@inlined
def _at(table: Table, items: Items, item: int, path: np.ndarray, share: float) -> float:
    """Write an item's record at a share of its segment. Returns its rate of change there."""
    clause, node, record = items.rows[item, CLAUSE], items.rows[item, NODE], items.rows[item, RECORD]
    first, moving, width = table.clauses[clause, SLOTS], table.clauses[clause, MOVING], path.shape[1]
    between = share > 0 or items.shares[item, END] > 0
    for slot in range(table.clauses[clause, SLOT_COUNT]):
        column = table.slots[first + slot]
        value = path[node, column] if column < width else table.scalars[column - width]
        if between and slot < moving:
            rate = 0.0
            if table.continuous[column]:
                middle, end = path[node + 1, column] - value, path[node + 2, column] - value
                linear, square = 4 * middle - end, 2 * end - 4 * middle
                value, rate = value + share * (linear + share * square), linear + 2 * share * square
            table.rates[slot] = rate
        table.frame[FIRST_SLOT + slot] = value
    call(
        table.clauses[clause, KERNEL], items.outputs.ctypes.data, table.frame.ctypes.data, record, record + 1
    )
    rate = 0.0
    for slot in range(moving if between else 0):
        rate += items.records[record + GRADIENT + slot] * table.rates[slot]
    return rate


@inner
def _least(table: Table, items: Items, item: int, path: np.ndarray) -> bool:
    """Write the record of an item's least value. Returns whether the path goes right through a wall there."""
    records, record = items.records, items.rows[item, RECORD]
    low, high = items.shares[item, START], items.shares[item, END]
    falling = _at(table, items, item, path, low)
    low_value, low_face = records[record + VALUE], records[record + FACE]
    rising = _at(table, items, item, path, high)
    high_value = records[record + VALUE]
    # Along a wall and past its corner, the corner must be held even if the wall is a little nearer.
    flatter, steeper = min(abs(falling), abs(rising)), max(abs(falling), abs(rising))
    turns_corner = low_face != records[record + FACE] and falling < rising and flatter < ALONG * steeper
    if not (falling < 0 < rising or turns_corner):
        # Other items hold the ends. On one face, the middle stands in for them, and has no kink as they tie.
        share = low if low_value < high_value else high
        if low_face == records[record + FACE]:
            rate = abs(falling if share == low else rising) * (high - low)
            share += ((low + high) / 2 - share) * min(rate / (abs(high_value - low_value) + 1e-300), 1.0)
        items.shares[item, LEAST] = share
        _at(table, items, item, path, share)
        return False

    turning_rate = 0.0 if falling < 0 < rising else (falling + rising) / 2
    for _ in range(BISECTIONS):
        share = (low + high) / 2
        rate = _at(table, items, item, path, share)
        low, high = (share, high) if rate < turning_rate else (low, share)
    clause = items.rows[item, CLAUSE]
    moving = table.clauses[clause, MOVING]
    falling = _at(table, items, item, path, low)
    low_value = records[record + VALUE]
    for slot in range(moving):
        table.spare[slot] = records[record + GRADIENT + slot]
    rising = _at(table, items, item, path, high)
    blend = min(max(rising / (rising - falling), -0.5), 1.5)
    records[record + VALUE] += blend * (low_value + falling * (high - low) - records[record + VALUE])
    items.shares[item, LEAST] = (low + high) / 2
    length = blended_length = 0.0
    for slot in range(moving):
        size, partial = (
            table.sizes[table.slots[table.clauses[clause, SLOTS] + slot]],
            records[record + GRADIENT + slot],
        )
        records[record + GRADIENT + slot] += blend * (table.spare[slot] - partial)
        length += (blend * table.spare[slot] ** 2 + (1 - blend) * partial**2) * size**2
        blended_length += (records[record + GRADIENT + slot] * size) ** 2
    return records[record + VALUE] < 0 and blended_length < CANCELLED * length


@loop
def evaluate(table: Table, items: Items, path: Floats2) -> int:
    """Fill in the items' values and records. Returns how many go right through a wall."""
    crossings = 0
    for item in range(len(items.rows)):
        table.frame[0] = items.rows[item, AHEAD]
        table.frame[1] = table.scalars[table.clauses[items.rows[item, CLAUSE], SOFTNESS]]
        table.frame[2] = items.rows[item, HELD_FACE]
        table.scalars[table.first_sample] = items.rows[item, NODE] == 0
        if items.shares[item, END] > items.shares[item, START]:
            crossings += _least(table, items, item, path)
        else:
            items.shares[item, LEAST] = items.shares[item, START]
            _at(table, items, item, path, items.shares[item, START])
        items.values[item] = items.records[items.rows[item, RECORD] + VALUE]
    return crossings

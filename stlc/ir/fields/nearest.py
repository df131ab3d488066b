"""The exact signed distance to an `Outline`, by branch and bound on a bounding-volume hierarchy.

Its memory is rows of four numbers. Row 0 holds the number of leaves, and of segments in each. Row i is then
the box of node i, as the least and the greatest x and y, and its children are nodes 2i and 2i + 1. The
segments follow, leaf by leaf.
"""

import math

import numpy as np

TIE = 1e-12  # squared distances that differ by less than this share are equal
FAR = 1e18  # past so many squared diagonals, rounding cannot tell an outline's segments apart

Box = tuple[float, float, float, float]  # left, right, bottom, top


def distance_at(memory: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """The distance, and its derivatives by x and by y."""
    _, distance, by_x, by_y = _search(memory, x, y)
    return distance, by_x, by_y


def distance_over(
    memory: np.ndarray, left: float, right: float, bottom: float, top: float
) -> tuple[float, ...]:
    """Bounds on the distance in a box, by the mean-value form, and on each derivative."""
    half_width, half_height = (right - left) / 2, (top - bottom) / 2
    nearest, distance, _, _ = _search(memory, (left + right) / 2, (bottom + top) / 2)
    if not nearest or not half_width + half_height < math.inf:
        return -math.inf, math.inf, -1.0, 1.0, -1.0, 1.0
    slopes = _slopes(memory, (left, right, bottom, top), nearest, distance)
    reach = _greater(-slopes[0], slopes[1]) * half_width + _greater(-slopes[2], slopes[3]) * half_height
    reach = _lesser(reach, math.sqrt(half_width * half_width + half_height * half_height))
    return (distance - reach, distance + reach) + slopes


def _search(memory: np.ndarray, x: float, y: float) -> tuple[int, float, float, float]:
    """The nearest segment's row, or 0 for a point that is too far; the distance; and its derivatives."""
    if math.isnan(x) or math.isnan(y):
        return 0, math.nan, math.nan, math.nan
    point = x, x, y, y
    width, height = memory[6] - memory[4], memory[7] - memory[5]
    if _gap(memory, 1, point) > FAR * (width * width + height * height):
        dx, dy = memory[4] - x, memory[5] - y
        length = math.hypot(dx, dy)
        return 0, -length, dx / length, dy / length

    leaves = int(memory[0])
    nearest, bound, squared_offset = 2 * leaves, math.inf, 0.0
    # The trail has a bit for each level above the node, set where the sibling is still to be searched.
    node, trail = 1, 0
    while node:
        if node < leaves:
            first, second = _gap(memory, 2 * node, point), _gap(memory, 2 * node + 1, point)
            if _lesser(first, second) <= bound:
                node = 2 * node + (1 if second < first else 0)
                trail = 2 * trail + (1 if _greater(first, second) <= bound else 0)
                continue
        else:
            for segment in range(_first_segment(memory, node), _first_segment(memory, node + 1)):
                squared, across = _squared_distance(memory, segment, x, y)
                # Of two segments that meet at the nearest vertex, the one facing the point tells the sign.
                if squared <= bound and (squared < bound * (1 - 2 * TIE) or across > squared_offset):
                    nearest, bound, squared_offset = segment, squared * (1 + TIE), across
        while node:
            if trail & 1:
                node, trail = node ^ 1, trail ^ 1
                if _gap(memory, node, point) <= bound:
                    break
            node, trail = node >> 1, trail >> 1
    distance, by_x, by_y = _signed_distance(memory, nearest, x, y)
    return nearest, distance, by_x, by_y


def _slopes(memory: np.ndarray, box: Box, nearest: int, distance: float) -> Box:
    """The hull of the gradients of each segment and vertex that may be the nearest somewhere in the box."""
    left, right, bottom, top = box
    x, y = (left + right) / 2, (bottom + top) / 2
    half_width, half_height = (right - left) / 2, (top - bottom) / 2
    ceilings = (
        math.sqrt(_squared_distance(memory, nearest, left, bottom)[0]),
        math.sqrt(_squared_distance(memory, nearest, right, bottom)[0]),
        math.sqrt(_squared_distance(memory, nearest, left, top)[0]),
        math.sqrt(_squared_distance(memory, nearest, right, top)[0]),
    )
    ceiling = _greater(_greater(ceilings[0], ceilings[1]), _greater(ceilings[2], ceilings[3]))
    rounding = 1e-14 * (abs(x) + abs(y) + ceiling)
    bound = (ceiling + rounding) * (ceiling + rounding)

    normals = bearings = math.inf, -math.inf, math.inf, -math.inf
    crossed = False
    leaves, node = int(memory[0]), 1
    while node:
        near = _gap(memory, node, box) <= bound
        if near and node < leaves:
            node *= 2
            continue
        first, stop = (_first_segment(memory, node), _first_segment(memory, node + 1)) if near else (0, 0)
        for segment in range(first, stop):
            # Distances to segments are convex. So if this one's tangent plane lies above the nearest one's
            # distance at the corners, it does in the whole box.
            own, by_x, by_y = _signed_distance(memory, segment, x, y)
            floor, side = abs(own) - rounding, -1.0 if own < 0 else 1.0
            run, rise = side * by_x * half_width, side * by_y * half_height
            below = floor - run - rise > ceilings[0] and floor + run - rise > ceilings[1]
            above = floor - run + rise > ceilings[2] and floor + run + rise > ceilings[3]
            if below and above and segment != nearest:
                continue
            start_x, start_y, dx, dy = _segment(memory, segment)
            length = math.sqrt(dx * dx + dy * dy)
            dx, dy = dx / length, dy / length
            along = dx * (x - start_x) + dy * (y - start_y)
            spread = abs(dx) * half_width + abs(dy) * half_height
            if -spread <= along <= length + spread:
                normals = _hull(normals, (-dy, -dy, dx, dx))
                offset = dx * (y - start_y) - dy * (x - start_x)
                crossed |= abs(offset) <= abs(dy) * half_width + abs(dx) * half_height + rounding
            for end in range(2):
                beyond = along + spread > length if end else along - spread < 0
                end_x, end_y = memory[4 * segment + 2 * end], memory[4 * segment + 2 * end + 1]
                if beyond and (segment == nearest or not _ends_at(memory, nearest, end_x, end_y)):
                    bearings = _hull(bearings, _bearings(box, end_x, end_y))
        if bearings[1] - bearings[0] == bearings[3] - bearings[2] == 2:
            break
        while node & 1:  # on to the next node in depth-first order
            node >>= 1
        node += 1 if node else 0

    if crossed or distance >= 0:
        normals = _hull(normals, bearings)
    if crossed or distance < 0:
        normals = _hull(normals, (-bearings[1], -bearings[0], -bearings[3], -bearings[2]))
    return normals


def _first_segment(memory: np.ndarray, leaf: int) -> int:
    leaves, size = int(memory[0]), int(memory[1])
    return 2 * leaves + (leaf - leaves) * size


def _gap(memory: np.ndarray, node: int, box: Box) -> float:
    """The squared distance from a node's box to another."""
    dx = _greater(_greater(memory[4 * node] - box[1], box[0] - memory[4 * node + 2]), 0.0)
    dy = _greater(_greater(memory[4 * node + 1] - box[3], box[2] - memory[4 * node + 3]), 0.0)
    return dx * dx + dy * dy


def _segment(memory: np.ndarray, segment: int) -> tuple[float, float, float, float]:
    """Its start, and the way from there to its end."""
    x, y = memory[4 * segment], memory[4 * segment + 1]
    return x, y, memory[4 * segment + 2] - x, memory[4 * segment + 3] - y


def _ends_at(memory: np.ndarray, segment: int, x: float, y: float) -> bool:
    starts = memory[4 * segment] == x and memory[4 * segment + 1] == y
    return starts or (memory[4 * segment + 2] == x and memory[4 * segment + 3] == y)


def _from_end(memory: np.ndarray, segment: int, x: float, y: float) -> tuple[float, float, bool]:
    """The way to a point from the segment's nearer end, and whether the point lies beyond that end."""
    start_x, start_y, dx, dy = _segment(memory, segment)
    second = 2 * (dx * (x - start_x) + dy * (y - start_y)) > dx * dx + dy * dy
    end = 4 * segment + (2 if second else 0)
    u, v = x - memory[end], y - memory[end + 1]
    along = dx * u + dy * v
    return u, v, (along if second else -along) > 0


def _squared_distance(memory: np.ndarray, segment: int, x: float, y: float) -> tuple[float, float]:
    """To the segment, and to its line."""
    _, _, dx, dy = _segment(memory, segment)
    u, v, beyond = _from_end(memory, segment, x, y)
    cross = dx * v - dy * u
    across = cross * cross / (dx * dx + dy * dy)
    return (u * u + v * v if beyond else across), across


def _signed_distance(memory: np.ndarray, segment: int, x: float, y: float) -> tuple[float, float, float]:
    """With its derivatives."""
    _, _, dx, dy = _segment(memory, segment)
    u, v, beyond = _from_end(memory, segment, x, y)
    if beyond:
        distance = math.copysign(math.sqrt(u * u + v * v), dx * v - dy * u)
        return distance, u / distance, v / distance
    length = math.sqrt(dx * dx + dy * dy)
    return dx / length * v - dy / length * u + 0.0, -dy / length, dx / length


def _bearings(box: Box, x: float, y: float) -> Box:
    """The hull of the unit vectors from a point towards a box."""
    left, right, bottom, top = box[0] - x, box[1] - x, box[2] - y, box[3] - y
    if left <= 0 <= right and bottom <= 0 <= top:
        return -1.0, 1.0, -1.0, 1.0
    least_x, most_x = -_most_cosine(-left, bottom, top), _most_cosine(right, bottom, top)
    least_y, most_y = -_most_cosine(-bottom, left, right), _most_cosine(top, left, right)
    return least_x, most_x, least_y, most_y


def _most_cosine(u: float, low: float, high: float) -> float:
    """The greatest u / |(u, v)| for v from low to high, where that is not 0 / 0."""
    v = _greater(_greater(low, -high), 0.0) if u > 0 else _greater(-low, high)
    return u / math.sqrt(u * u + v * v) if v else math.copysign(1.0, u) if u else -1.0


def _hull(a: Box, b: Box) -> Box:
    return _lesser(a[0], b[0]), _greater(a[1], b[1]), _lesser(a[2], b[2]), _greater(a[3], b[3])


def _lesser(a: float, b: float) -> float:
    """One instruction, which numba's `min` is not."""
    return a if a < b else b


def _greater(a: float, b: float) -> float:
    return a if a > b else b

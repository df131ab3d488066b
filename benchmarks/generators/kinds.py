"""Each generator takes a random generator and a size, and returns a mission that has a solution."""

import itertools
from dataclasses import dataclass

import numpy as np

from generators.spelling import Spelling, numbers

MOVES = ((1, 0), (0, 1), (-1, 0), (0, -1))


@dataclass(frozen=True)
class Generated:
    text: str
    spelling: Spelling
    known: float  # the length of a solution


def _spanning_tree(rng, side):
    """Each cell's parent in a random depth-first tree from (0, 0)."""
    parents, stack = {(0, 0): None}, [(0, 0)]
    while stack:
        x, y = stack[-1]
        fresh = [(x + dx, y + dy) for dx, dy in MOVES if (x + dx, y + dy) not in parents]
        fresh = [cell for cell in fresh if min(cell) >= 0 and max(cell) < side]
        if fresh:
            cell = fresh[rng.integers(len(fresh))]
            parents[cell] = stack[-1]
            stack.append(cell)
        else:
            stack.pop()
    return parents


def _trail(parents, cell):
    return [*_trail(parents, parents[cell]), cell] if parents[cell] else [cell]


def _tree_distance(parents, a, b):
    return len(set(_trail(parents, a)) ^ set(_trail(parents, b)))


def _walls(rng, parents, side, loops):
    """Those between cells that the tree does not join, less a share that makes loops."""
    walls = []
    for (x, y), (dx, dy) in itertools.product(parents, MOVES[:2]):
        other = x + dx, y + dy
        if other in parents and parents[other] != (x, y) and parents[x, y] != other and rng.random() > loops:
            walls.append([x + dx - 0.1, x + 1.1, y + dy - 0.1, y + 1.1])
    return walls


def _cell(cell, inset):
    return [cell[0] + inset, cell[0] + 1 - inset, cell[1] + inset, cell[1] + 1 - inset]


def _indoors(spelling, walls, side, robots=1):
    lines = [f"param walls = {numbers(walls)}", f"param site = {numbers([0, side, 0, side])}"]
    for i in range(robots):
        clear = f"all({spelling.outside(i, 'wall')} for wall in walls)"
        lines.append(f"task clear{i} = always ({clear} and {spelling.within(i, 'site')})")
    return lines


def maze(rng, side):
    spelling, parents = Spelling.drawn(rng), _spanning_tree(rng, side)
    goal = side - 1, side - 1
    known, home = _tree_distance(parents, (0, 0), goal), spelling.within(0, "goal")
    body = [
        *_indoors(spelling, _walls(rng, parents, side, 0.1), side),
        f"param goal = {numbers(_cell(goal, 0.25))}",
    ]
    text = spelling.mission(
        [[0.5, 0.5]], spelling.leisure * known, 0.25, [*body, f"task eventually {home}"], [home]
    )
    return Generated(text, spelling, known)


def keys(rng, side):
    """Doors lie on the way to the goal, and each one's key somewhere before it."""
    spelling, parents = Spelling.drawn(rng), _spanning_tree(rng, side)
    goal = max(parents, key=lambda cell: len(_trail(parents, cell)))
    way = _trail(parents, goal)
    doors = [way[place] for place in sorted(rng.choice(range(4, len(way) - 1), side // 2, replace=False))]
    stops = [(0, 0)]
    for door in doors:
        before = [cell for cell in parents if door not in _trail(parents, cell) and cell not in doors]
        stops.append(before[rng.integers(len(before))])
    known = sum(_tree_distance(parents, a, b) for a, b in itertools.pairwise([*stops, goal]))
    home, locked = spelling.within(0, "goal"), spelling.outside(0, "doors[i]")
    body = [
        *_indoors(spelling, _walls(rng, parents, side, 0), side),
        f"param doors = {numbers([_cell(door, 0) for door in doors])}",
        f"param keys = {numbers([_cell(key, 0.25) for key in stops[1:]])}",
        f"param goal = {numbers(_cell(goal, 0.25))}",
        f"task unlock = all({locked} until {spelling.within(0, 'keys[i]')} for i in range({len(doors)}))",
        f"task arrive = eventually {home}",
    ]
    return Generated(
        spelling.mission([[0.5, 0.5]], spelling.leisure * known, 0.5, body, [home]), spelling, known
    )


def _two_opt(points):
    """A closed tour's length, once no reversal shortens it."""
    order, distances = np.arange(len(points)), np.linalg.norm(points[:, None] - points, axis=2)
    while True:
        following = np.roll(order, -1)
        legs = distances[order, following]
        gains = (
            legs[:, None] + legs - distances[np.ix_(order, order)] - distances[np.ix_(following, following)]
        )
        i, j = np.unravel_index(np.triu(gains, 2).argmax(), gains.shape)
        if j < i + 2 or gains[i, j] < 1e-9:
            return legs.sum()
        order[i + 1 : j + 1] = order[j:i:-1].copy()


def tour(rng, cities):
    spelling, points = Spelling.drawn(rng), rng.uniform(0, 2 * cities**0.5, (cities, 2)).round(2)
    known, done = _two_opt(points), f"always {spelling.near(0, 'cities[0]', 0.2)}"
    body = [
        f"param cities = {numbers(points)}",
        f"task visit = all(eventually {spelling.near(0, 'city', 0.2)} for city in cities[1:{cities}])",
        f"task home = eventually {done}",
    ]
    return Generated(
        spelling.mission(points[:1], spelling.leisure * known, 0.25, body, [done]), spelling, known
    )


def _blocks(rng, count, side, clear_of):
    """Boxes that leave lanes between them, and cover none of some points."""
    corners = rng.permutation(list(itertools.product(range(1, side - 1, 3), repeat=2)))
    boxes = [[x, x + rng.uniform(1, 2), y, y + rng.uniform(1, 2)] for x, y in corners]
    low, high = np.array(boxes)[:, None, ::2] - 0.5, np.array(boxes)[:, None, 1::2] + 0.5
    covers = ((low < clear_of) & (clear_of < high)).all(axis=2).any(axis=1)
    return np.array(boxes)[~covers][:count]


def _lane_points(rng, count, side):
    """Distinct points on the lanes between such boxes."""
    points = [(x + 0.5, y + 0.5) for x in range(side) for y in range(side) if x % 3 == 0 or y % 3 == 0]
    return rng.permutation(points)[:count]


def deliveries(rng, jobs):
    """Each parcel is picked up within a window, with a dwell, and then dropped off within a time."""
    spelling, side = Spelling.drawn(rng, costs=("length", "energy")), 13
    points = _lane_points(rng, 2 * jobs + 1, side)
    legs = np.abs(np.diff(points, axis=0)).sum(axis=1) + 3  # along the lanes, with a detour
    times = (spelling.leisure / 1.4 * legs + 1).cumsum().round()
    body = [*_indoors(spelling, _blocks(rng, 12, side, points), side), f"param at = {numbers(points)}"]
    for job in range(jobs):
        pick, drop = (spelling.near(0, f"at[{2 * job + end}]", 0.3) for end in (1, 2))
        window = f"[{max(times[2 * job] - 30, 0)}, {times[2 * job] + 10}]"
        within = times[2 * job + 1] - times[2 * job] + 10
        body.append(
            f"task job{job} = eventually{window} (always[0, 1] {pick} and eventually[0, {within}] {drop})"
        )
    return Generated(spelling.mission(points[:1], times[-1] + 5, 0.5, body, []), spelling, legs.sum())


def fleet(rng, robots):
    """Any robot may serve any station."""
    spelling, side = Spelling.drawn(rng, costs=("length", "energy")), 16
    points = _lane_points(rng, 3 * robots, side)
    anyone = " or ".join(f"eventually always[0, 1] {spelling.near(i, 'station', 0.3)}" for i in range(robots))
    body = [
        *_indoors(spelling, _blocks(rng, 25, side, points), side, robots),
        spelling.apart(robots, 0.5),
        f"param stations = {numbers(points[robots:])}",
        f"task serve = all({anyone} for station in stations)",
    ]
    known = (np.abs(np.diff(points.reshape(3, robots, 2), axis=0)).sum(axis=2) + 3).sum()
    return Generated(spelling.mission(points[:robots], 40, 0.5, body, []), spelling, known)


def lanes(rng, robots):
    """Each robot has a goal of its own, and stays there."""
    spelling, side = Spelling.drawn(rng), 13
    points = _lane_points(rng, 2 * robots, side)
    homes = [f"always {spelling.near(i, f'goals[{i}]', 0.2)}" for i in range(robots)]
    body = [
        *_indoors(spelling, _blocks(rng, 16, side, points), side, robots),
        spelling.apart(robots, 0.6),
        f"param goals = {numbers(points[robots:])}",
        *(f"task home{i} = eventually {home}" for i, home in enumerate(homes)),
    ]
    lengths = np.abs(points[robots:] - points[:robots]).sum(axis=1) + 3
    text = spelling.mission(points[:robots], spelling.leisure * lengths.max(), 0.5, body, homes)
    return Generated(text, spelling, lengths.sum())


def crowd(rng, robots):
    """Robots on a circle go to the opposite side."""
    spelling, radius = Spelling.drawn(rng), 1 + robots / 4
    angles = 2 * np.pi * (np.arange(robots) + rng.uniform(-0.2, 0.2, robots)) / robots
    starts = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    homes = [spelling.near(i, numbers(-start), 0.2) for i, start in enumerate(starts)]
    body = [
        spelling.apart(robots, 0.5),
        *(f"task home{i} = eventually {home}" for i, home in enumerate(homes)),
    ]
    text = spelling.mission(starts, spelling.leisure * np.pi * radius, 0.25, body, homes)
    return Generated(text, spelling, np.pi * radius * robots)


# With the sizes that they are drawn from.
KINDS = {
    maze: (8, 16),
    keys: (6, 10),
    tour: (10, 40),
    deliveries: (3, 6),
    fleet: (3, 8),
    lanes: (4, 12),
    crowd: (4, 12),
}


def generate(kind, seed):
    rng, (least, most) = np.random.default_rng(seed), KINDS[kind]
    return kind(rng, int(rng.integers(least, most + 1)))

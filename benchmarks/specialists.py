"""`auto` beside a specialist for each kind of mission. Prints a Markdown table.

A specialist gets its own form of the problem ready-made, and its import is not timed. stlc's time is all of
its solving, from the mission's text, with machine code left out.
"""

import itertools
import logging
import math
import time
from pathlib import Path

import numpy as np
from measuring import table

import stlc

HARD = Path(__file__).parents[1] / "specs" / "hard"
HALF_WALL = 0.05


def pyvrp_tour(cities, iterations):
    """PyVRP's shortest closed tour through the centres."""
    import pyvrp
    from pyvrp.stop import NoImprovement

    distances = np.linalg.norm(cities[:, None] - cities, axis=2)
    model = pyvrp.Model()
    places = [model.add_location(*city) for city in cities]
    model.add_depot(places[0])
    model.add_vehicle_type(1)
    for place in places[1:]:
        model.add_client(place)
    for i, j in itertools.permutations(range(len(cities)), 2):
        model.add_edge(places[i], places[j], round(1e5 * distances[i, j]))
    began = time.perf_counter()
    cost = model.solve(NoImprovement(iterations), display=False).cost() / 1e5
    return cost, time.perf_counter() - began


def maze_regions(walls, side):
    """Boxes (low, high) for the cells and for the gaps between them, and the pairs that touch."""
    boxes = {cell: (np.add(cell, HALF_WALL), np.add(cell, 1 - HALF_WALL)) for cell in np.ndindex(side, side)}
    pairs = []
    for cell, move in itertools.product(list(boxes), ((1, 0), (0, 1))):
        other, middle = tuple(np.add(cell, move).tolist()), np.add(cell, 0.5) + np.multiply(move, 0.5)
        is_walled = ((walls[:, ::2] <= middle) & (middle <= walls[:, 1::2])).all(axis=1).any()
        if max(other) < side and not is_walled:
            half = np.where(move, HALF_WALL, 0.5 - HALF_WALL)
            boxes[cell, other] = middle - half, middle + half
            pairs += [(cell, (cell, other)), ((cell, other), other)]
    return boxes, pairs


def drake_maze(walls, side):
    """Drake's graph of convex sets, from the first cell's lower edge to the last one's upper."""
    from pydrake.geometry.optimization import GraphOfConvexSets, GraphOfConvexSetsOptions, Hyperrectangle
    from pydrake.solvers import Binding, Cost, L2NormCost

    logging.getLogger("drake").setLevel(logging.WARNING)
    boxes, pairs = maze_regions(walls, side)
    start, goal = np.array([0.5, HALF_WALL]), np.array([side - 0.5, side - HALF_WALL])
    boxes |= {"start": (start, start), "goal": (goal, goal)}
    pairs += [("start", (0, 0)), ((side - 1, side - 1), "goal")]
    graph, length = GraphOfConvexSets(), L2NormCost(np.hstack([-np.eye(2), np.eye(2)]), np.zeros(2))
    vertices = {
        key: graph.AddVertex(Hyperrectangle(np.tile(low, 2), np.tile(high, 2)))
        for key, (low, high) in boxes.items()
    }
    for vertex in vertices.values():
        vertex.AddCost(Binding[Cost](length, vertex.x()))
    for a, b in [*pairs, *(pair[::-1] for pair in pairs)]:
        edge = graph.AddEdge(vertices[a], vertices[b])
        for axis in range(2):
            edge.AddConstraint(edge.xu()[2 + axis] == edge.xv()[axis])
    options = GraphOfConvexSetsOptions()
    options.convex_relaxation, options.max_rounded_paths, options.preprocessing = True, 5, False
    began = time.perf_counter()
    result = graph.SolveShortestPath(vertices["start"], vertices["goal"], options)
    return result.get_optimal_cost() + 2 * HALF_WALL, time.perf_counter() - began


def highs(mission):
    solution = mission.solve(method="milp")
    return solution.cost, solution.result["seconds"]["solve"]


def random_tour(count):
    """A mission with discs so small that its optimum is the tour through their centres."""
    cities = np.random.default_rng(0).uniform(0, 10, (count, 2)).round(3)
    return stlc.parse(f"""horizon 200 step 0.25
    param cities = {cities.tolist()}
    state p = cities[0]
    input u[2]
    limit norm(u) <= 1
    dynamics {{ p' = u }}
    task all(eventually norm(p - city) <= 0.001 for city in cities[1:{count}])
    task eventually always norm(p - cities[0]) <= 0.001
    minimize integral(norm(u))""")


def param(mission, name):
    (found,) = (each for each in mission.problem.params if each.name == name)
    values = mission.problem.param_values[found.offset : found.offset + math.prod(found.shape)]
    return np.reshape(values, found.shape)


def rows():
    maze, commitment = (stlc.load(HARD / f"{name}.stl") for name in ("gcs_maze_50", "commitment_4"))
    tours = {"tsp_wi29": stlc.load(HARD / "tsp_wi29.stl"), "100 random cities": random_tour(100)}
    cases = [(name, each, "PyVRP", pyvrp_tour(param(each, "cities"), 1000)) for name, each in tours.items()]
    cases.append(("gcs_maze_50", maze, "Drake's convex sets", drake_maze(param(maze, "walls"), 50)))
    cases.append(("commitment_4", commitment, "HiGHS", highs(commitment)))
    for name, mission, specialist, (cost, seconds) in cases:
        solution = mission.solve()
        times = solution.result["seconds"]
        ours = f"{solution.cost:.6g}", f"{times['first_satisfying']:.2f}", f"{times['solve']:.1f}"
        yield [name, *ours, specialist, f"{cost:.6g}", f"{seconds:.2f}"]


if __name__ == "__main__":
    table(["mission", "stlc's cost", "first plan, s", "solve, s", "specialist", "its cost", "its s"], rows())

"""Random missions of each kind that the discrete planner is for, each in many spellings.

    spelling    robots, obstacles, goals and costs, as users write them
    kinds       mazes, keys, tours, deliveries, fleets, grids and crowds

Each is built round a solution, which sets its horizon. `Generated.known` is that solution's length.
"""

"""The discrete planner. It decides who goes where, in what order and by which way; refinement does the rest.

It works on a relaxation of the mission, in which each body is a point with a top speed.

    bodies, visits, speed    read the mission: what moves, where it must go, and how fast it can
    space, roadmap, chart    the free space: tests on it, a graph of it, and the ways between places
    places                   a point in each region, and each body's chart
    annealing, tour          the order of the visits, and who makes each
    stops, route             where in its region each visit is made, and when
    space_time, team         tracks on which a team's bodies keep apart
    planner                  all of these in turn, from a `Request` to a `Seed`
"""

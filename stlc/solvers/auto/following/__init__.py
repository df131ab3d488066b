"""From a planner's seed to an optimum of the mission itself.

tracking    a path that the plant follows, close to the seed's tracks
follower    refinement from there, with the route's witnesses
retiming    moves on the times of the route's stops
    stages      all of these in turn; for a team, first each body alone
"""

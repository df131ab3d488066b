"""Global search by guided path-integral sampling.

guides    the feedback laws that the rollouts follow
scoring   a rollout's shortfall and cost
update    the loop that draws, scores and averages
search    one search, from its settings to a path
"""

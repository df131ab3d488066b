"""Inputs with a few settings, such as on and off. No gradient leads from one setting to the next.

finding     which inputs have settings, however the mission spells that
linear      HiGHS, where the mission is linear or piecewise linear
relaxing    any mission: relax it, round its plan, and search from there
rounding    from a relaxed plan to schedules
annealing   simulated annealing on the switches, with the other inputs held
switches    local search on the switches by `moves`, with the other inputs refined
"""

"""Receding-horizon control: a mission that is planned again at every step, for as long as it runs.

The horizon slides, and one compiled model serves every step. All that changes is the values of params.

past        what the mission reads of earlier samples -> params that are carried along
progress    what each task still asks, by formula progression
horizon     what of that a plan must show, with its deadlines as params
sliding     both together, as an instance that moves
room        how far a plan keeps from each comparison's edge, under noise
replanning  the last plan -> the next, by `auto`'s refinement and search
timer       the deadline
loop        `Controller`: which plan to follow
"""

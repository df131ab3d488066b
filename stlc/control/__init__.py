"""Closing the loop: feedback policies, and their simulation under noise.

tracking      a plan -> a linear-quadratic law that holds it
assembly      a law and the mission's limits -> a policy
limiter       the operations that keep a law's inputs within the limits
graph         a policy's operations, and their stored form
evaluation    those operations as machine code, for one loop or many
policy        `policy(t, x)`: its clock, its memory and its errors
export        the same policy as C

disturbances  the noise of each run
uncertainty   its start, and its uncertain params
batch         some closed loops at once, in compiled code
monte_carlo   many batches, on threads -> a `Simulation`
reliability   whether a plan succeeds often enough to be `satisfied`
closed_loop   one loop, for a controller written in Python
"""

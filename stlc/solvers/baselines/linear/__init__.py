"""Linear and piecewise-linear missions as mixed-integer programs, for `milp` and for `auto`. No CasADi here.

scope        which missions those are; it imports nothing heavy
program      affine rows, a program that collects them, and bounds on its variables
piecewise    expressions as rows: `abs`, `min`, `max`, and products with an input that has settings
trajectory   the states and inputs as variables, and the dynamics as equations
cost         a linear cost, with tangents under its squares
encoding     the whole program, with an indicator for each node of the logic
highs        HiGHS, which can be stopped
polish       from HiGHS's answer to inputs that pass the confirmation
search       branch and bound, in rounds
"""

"""Refinement: a path to its local optimum, by augmented-Lagrangian iLQR.

witnesses, witness_search   which clauses, at which times, carry the formulas
active_set                  those as a list of constraints, with far obstacles left out
merit                       the cost plus the constraints' augmented Lagrangian
newton                      one Gauss-Newton step, by the Riccati recursion
descent                     the inner loop: such steps, with a line search
refine                      the outer loop: multipliers, penalties and witnesses
"""

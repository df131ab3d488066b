"""The methods that stlc is compared with: `nlp`, `milp` and `mpc`, on the solvers in CasADi's wheel.

model           what a baseline may know of a run
transcription   the mission as variables and constraints, by `logic` and `translate`
refinement      from a plan that nearly works to a local optimum; all three methods end here
encoding        the mixed-integer program of `milp`, by `linear`, `affine` and `epigraph`, for `highs`
"""

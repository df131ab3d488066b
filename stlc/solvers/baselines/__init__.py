"""The methods that stlc is compared with: `nlp` and `mpc` on IPOPT through CasADi, and `milp` on HiGHS.

nominal         what a baseline may know of a run
constraints     the mission's requirements as a `graph`, which `logic` unrolls over `instants`
transcription   multiple shooting in CasADi, by `shooting` and `translate`
refinement      from a plan that nearly works to a local optimum, with `ipopt`
linear/         the mixed-integer program of `milp`, which `auto` uses too
"""

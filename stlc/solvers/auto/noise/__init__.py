"""Room for noise and for uncertain params.

tightening  which plan and feedback to try next, until enough runs succeed
back_off    a simulation's spread -> the room that each comparison needs
"""

"""Falsification: a search for a run that keeps the limits and violates a task.

dynamics    on the mission's own equations, by `auto` on the negated task
simulator   on a system that can only be run
search      which stimulus to simulate next, from `stimuli`, by `targets` and a `surrogate`
findings    the verdict on each run
result      what was found, and its files
"""

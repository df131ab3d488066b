"""Apprenticeship learning from STL, reconstructed from Puranic, Deshmukh and Nikolaidis's AL-STL.

episodes      demonstrations and rollouts, judged by the monitor
performance   scores, the performance graph, its weights and its advantage
reward        a reward inferred from ranked episodes
loop          the cycle that ties these together, in one of two worlds:
dynamics        the spec's own dynamics, on the vector kernels
environment     a Gymnasium environment, with a `tabular` or a `neural` agent
"""

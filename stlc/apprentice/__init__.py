"""Apprenticeship learning from STL.

It is reconstructed from Puranic, Deshmukh and Nikolaidis, "Signal Temporal Logic-Guided Apprenticeship
Learning" (AL-STL). docs/apprenticeship.md states each step, and which choices are stlc's own.

episodes        demonstrations and rollouts, judged by the monitor
performance     scores, the performance graph, its weights and its advantage
reward          a reward inferred from ranked episodes
loop            the cycle that ties these together, in one of two worlds:
  dynamics        the spec's own dynamics, by evolution strategies on the vector kernels
  environment     a Gymnasium environment, with a `tabular` or a `neural` agent
observations    the names of an observation's numbers, and the signals that they are
wrappers        a Gymnasium environment as stlc's agents see it, and as a user's agent does
apprenticeship  the entry, and the result that users get
"""

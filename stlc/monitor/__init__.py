"""Logs in, verdicts out.

checking      the entry: a spec's tasks against a log
clauses       a task in parts that run one at a time
rewriting     a formula as it reads a log: `prev` by topic, and windows that see held values
timeline      the samples that a clause is judged on: its topics' rows, their silences, windows' starts
semantics     robustness that leaves out what is unknown
evaluation    expressions on a timeline, compiled
explanation   why a verdict came out as it did
results       what a check finds
live/         the same on a stream, as its rows arrive
"""

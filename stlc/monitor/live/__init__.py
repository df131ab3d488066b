"""Checking a stream as its rows arrive. Every verdict and result comes from the code that checks a log.

stream     the entry: takes rows, and has `check`'s semantics look at them when the alarm rings
memory     the rows that are kept, as a log
alarm      notices, at little cost a row, that a clause may have been decided
reach      which rows a formula reads, and so which can be dropped
bridging   a clause on a log whose middle has been dropped
"""

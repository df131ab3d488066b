"""Plumbing: the cache, whole files, input files, worker processes and Ctrl-C."""

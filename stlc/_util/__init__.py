"""Plumbing: the cache, whole files, worker processes and Ctrl-C."""

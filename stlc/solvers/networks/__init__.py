"""Guidance networks for PI², and their training."""

"""The loops that every mission runs on: window scans, stepping and rollouts."""

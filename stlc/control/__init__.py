"""Closing the loop: feedback policies, and their simulation under noise."""

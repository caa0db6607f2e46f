"""Grids of runs and probes, and their tables."""

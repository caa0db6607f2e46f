"""Measurements of a trained classifier."""

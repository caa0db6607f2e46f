"""Figures. Nothing here needs TensorFlow."""

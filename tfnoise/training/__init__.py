"""Devices, recipes, the training loop and the run folder."""

"""Cleaned datasets and models, in forms that need no tfnoise."""

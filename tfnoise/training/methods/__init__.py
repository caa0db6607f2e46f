"""Methods: how labels become a loss."""

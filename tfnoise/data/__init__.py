"""Sources, baked records and the input pipeline."""

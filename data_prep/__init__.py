"""Apps that bake datasets, label sets, codebooks and hierarchies."""

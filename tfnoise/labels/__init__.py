"""Labels as arrays: hierarchies, noise and codebooks. Nothing here needs TensorFlow."""

"""Our networks, and any Keras model, as backbones."""

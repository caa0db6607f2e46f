"""Finding wrong labels without any clean ones."""

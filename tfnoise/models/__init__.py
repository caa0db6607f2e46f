"""Layers, backbones, heads, the classifier, and its ways in and out."""

"""Adversarial attacks on any classifier."""

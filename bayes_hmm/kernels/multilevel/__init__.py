"""The arithmetic of the multilevel sampler."""

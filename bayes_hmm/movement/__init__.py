"""Tracks of positions, as the steps and turns that a model reads."""

"""Figures from labelled arrays."""

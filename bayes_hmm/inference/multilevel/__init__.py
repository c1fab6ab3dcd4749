"""Fitting models with groups, whose effects are independent of each other given the population."""

"""The marginal likelihood of a fitted model."""

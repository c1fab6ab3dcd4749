"""What may be wrong with a fit or a model: the diagnosis, predictive checks and residuals."""

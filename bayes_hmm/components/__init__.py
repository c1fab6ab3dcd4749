"""The parts of a model. Each owns its parameters, their default priors and their starting guess."""

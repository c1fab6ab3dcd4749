"""The passes and paths of a Markov chain in discrete time."""

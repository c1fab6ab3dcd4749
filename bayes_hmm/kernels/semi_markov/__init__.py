"""The passes and paths of a semi-Markov chain, over states and ages."""

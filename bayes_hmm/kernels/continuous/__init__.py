"""Step matrices and paths in continuous time."""

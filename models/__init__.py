"""Models in plain PyMC on the public distributions, each whole in one file, to copy and change."""

"""A posterior without groups, covered by overlapping charts: they guide its sampler, and measure its mass."""

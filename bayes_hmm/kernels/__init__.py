"""The recursions and their adjoints, in numba, on plain arrays."""

"""The families that an observed column can follow, given the state."""

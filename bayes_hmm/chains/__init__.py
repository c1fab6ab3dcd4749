"""The hidden chain of one draw on one set of sequences, and every algorithm that can be asked of it."""

"""The search from many starts for the peaks of a posterior."""

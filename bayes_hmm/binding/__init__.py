"""A model bound to data, which turns one draw into a hidden chain and log-emissions."""

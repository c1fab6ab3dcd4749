"""From a model and data to draws: the start search, NUTS, and maximum likelihood."""

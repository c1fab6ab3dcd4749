"""What a parameter is: its shape, range, prior and formula."""

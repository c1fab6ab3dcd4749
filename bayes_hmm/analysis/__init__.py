"""What is computed from draws: states, dwell times, forecasts, checks and diagnosis."""

"""What follows from draws: states, dwell times, effects, forecasts and scores."""

"""Figures from labelled arrays. Each panel takes `ax=` and returns its axes; a state has one colour in all."""

from bayes_hmm.plots.laws import plot_dwell, plot_emissions, plot_matrix
from bayes_hmm.plots.projections import plot_over_time
from bayes_hmm.plots.style import state_colours
from bayes_hmm.plots.timelines import plot_probabilities, plot_series
from bayes_hmm.plots.tracks import plot_track

__all__ = [
    "plot_dwell",
    "plot_emissions",
    "plot_matrix",
    "plot_over_time",
    "plot_probabilities",
    "plot_series",
    "plot_track",
    "state_colours",
]

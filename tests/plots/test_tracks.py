import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_rgba_array

import bayes_hmm as bh

COLOURS = to_rgba_array(bh.plots.state_colours(2))
FIXES = pd.DataFrame({"id": list("aaaaabb"), "t": [0, 1, 2, 4, 5, 0, 1], "x": [0, 1, 2, 4, 5, 8, 9], "y": 1})
TRACK = bh.steps_and_angles(FIXES, x="x", y="y", time="t", sequence="id")


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def likely(states):
    return xr.DataArray(np.eye(2)[states], {"obs": np.arange(len(states)), "state": ["rest", "go"]})


def lines(data, states=(0, 1, 0, 0, 1, 0, 1, 0), **options):
    """The x at which each line starts and ends, and the state whose colour it has."""
    drawn = bh.plots.plot_track(data, likely(list(states)), x="x", y="y", **options).collections[0]
    colours = [(colour == COLOURS).all(axis=1).argmax() for colour in drawn.get_colors()]
    return [(*segment[:, 0], colour) for segment, colour in zip(drawn.get_segments(), colours, strict=True)]


def test_a_step_has_the_colour_of_the_row_that_it_leaves_and_nothing_is_bridged():
    expected = [(0, 1, 0), (1, 2, 1), (4, 5, 1), (8, 9, 1)]
    assert lines(TRACK) == lines(TRACK[::-1]) == lines(TRACK.drop(columns="step"), sequence="id") == expected
    assert lines(TRACK[TRACK.id == "b"]) == expected[3:]
    assert lines(TRACK.drop([1])) == expected[2:]
    interleaved = pd.DataFrame({"id": list("abab"), "x": [0, 5, 1, 6], "y": 0})
    assert lines(interleaved, [0, 1, 1, 0], sequence="id") == [(0, 1, 0), (5, 6, 1)]


def test_the_map_is_whole_across_the_date_line_and_true_to_scale():
    fixes = {"lon": [178, 179.5, -179, -178], "lat": [59, 60, 60, 61], "bird": "$a$"}
    ax = bh.plots.plot_track(fixes, likely([0, 0, 1, 1]), longitude="lon", latitude="lat", sequence="bird")
    assert ax.collections[1].get_offsets()[:, 0].tolist() == [178, 179.5, 181, 182]
    assert ax.xaxis.get_major_formatter()(181.5) == "\u2212178.5"
    assert ax.get_aspect() == pytest.approx(2)
    assert [text.get_text() for text in (*ax.texts, *ax.get_legend().get_texts())] == [r"\$a\$", "rest", "go"]


def test_rows_without_probabilities_are_refused():
    with pytest.raises(ValueError, match="row labels of data"):
        lines(TRACK, [0, 1])

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib import dates
from matplotlib.colors import to_rgba_array
from scipy import stats

import bayes_hmm as bh
from bayes_hmm.plots import plot_dwell, plot_matrix, plot_probabilities, plot_series, state_colours

VALUES = dict(initial=[0.5, 0.5], transition=[[0.9, 0.1], [0.2, 0.8]], y_mu=[0, 8], y_sigma=[1, 2])
COLOURS = to_rgba_array(state_colours(2))


@pytest.fixture(autouse=True)
def closing():
    yield
    plt.close("all")


def fixed(states=2, **options):
    return bh.HMM(states, {"y": bh.Normal()}, **options).fix(**VALUES)


def test_no_module_of_ours_imports_pyplot_before_it_draws():
    ours = [module for name, module in sys.modules.items() if name.startswith("bayes_hmm")]
    assert not [module for module in ours if any(value is plt for value in vars(module).values())]


def test_the_overview_shows_the_models_own_numbers_in_each_states_colour():
    frame = fixed().simulate(500, random_seed=0).assign(when=pd.date_range("2024-01-01", periods=500, freq="2h"))
    fit = bh.HMM(2, {"y": bh.Normal()}, time="when").fix(frame, **VALUES)
    series, probabilities, emissions, dwell, matrix = fit.plot(frame[::-1]).axes
    smoothed = fit.smooth(frame).values

    points = series.collections[0]
    np.testing.assert_allclose(points.get_offsets(), np.column_stack([dates.date2num(frame["when"]), frame["y"]]))
    np.testing.assert_allclose(points.get_facecolors(), COLOURS[smoothed.argmax(axis=1)])
    assert (series.get_ylabel(), probabilities.get_xlabel()) == ("y", "when")
    assert dwell.get_xlabel() == "dwell time (steps of 2 hours)"
    for k, stay in enumerate([0.9, 0.8]):
        x, density = emissions.lines[k].get_data()
        exact = smoothed[:, k].mean() * stats.norm(VALUES["y_mu"][k], VALUES["y_sigma"][k]).pdf(x)
        np.testing.assert_allclose(density, exact, atol=0.005)
        steps, survival = dwell.lines[k].get_data()
        np.testing.assert_allclose(survival, stay ** (steps - 1))
        assert emissions.lines[k].get_color() == dwell.lines[k].get_color() == state_colours(2)[k]
    assert [text.get_text() for text in matrix.texts] == ["0.90", "0.10", "0.20", "0.80"]


def test_stacked_probabilities_have_the_areas_of_their_states():
    p = np.random.default_rng(0).random(50)
    ax = plot_probabilities(xr.DataArray(np.column_stack([p, 1 - p]), dims=("obs", "state")))
    outlines = [band.get_paths()[0].vertices.T for band in ax.collections]
    assert [abs(np.trapezoid(y, x)) for x, y in outlines] == pytest.approx([50, p.sum()])
    np.testing.assert_allclose([band.get_facecolor()[0] for band in ax.collections], COLOURS[::-1])


def test_a_million_rows_are_thinned_without_losing_an_outlier():
    y = np.random.default_rng(0).normal(size=1_000_000)
    y[123_456] = 9
    probabilities = xr.DataArray(np.column_stack([y < 8, y >= 8]).astype(float), dims=("obs", "state"))
    points = plot_series(pd.Series(y), probabilities).collections[0].get_offsets()
    assert len(points) < 100_000 and [123_456, 9] in points.tolist()
    assert len(plot_probabilities(probabilities).collections[0].get_paths()[0].vertices) < 10_000


def test_users_text_is_never_mathematics():
    bad = r"$\nonsense{$"
    fit = fixed([bad, "_b"], sequence="id", time=bad)
    frame = pd.DataFrame({"id": np.repeat([bad, "z"], 20), bad: np.tile(range(20), 2), "y": np.arange(40) % 9})
    for figure in (fit.plot(frame), fit.check_durations(frame, draws=20).plot()):
        figure.canvas.draw()  # parsing the name would raise
        assert any("nonsense" in text.get_text() for text in figure.findobj(plt.Text))


def test_many_sequences_are_cut_short_with_a_note_and_can_be_chosen():
    fit = fixed(sequence="id")
    frame = fit.simulate([5] * 50, random_seed=0)
    figure = fit.plot(frame, panels="data")
    assert len(figure.axes[0].collections[0].get_offsets()) == 100
    assert "first 20 of 50 sequences" in figure.get_supxlabel()
    (ax,) = fit.plot(frame, panels="data", sequences=[7, 33]).axes
    assert [label.get_text() for label in ax.get_xticklabels()] == ["7", "33"]
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], frame["y"][frame["id"].isin([7, 33])])


def test_covariates_are_held_where_stated_or_their_panels_left_out():
    frame = fixed().simulate(100, random_seed=0).assign(dose=np.random.default_rng(0).random(100))
    model = bh.HMM(2, {"y": bh.Normal()}, transitions="~ dose")
    fit = model.fix(frame, **VALUES, transition_coef=np.array([[0, 1.0], [1.0, 0]])[..., None])
    left_out, held = fit.plot(frame), fit.plot(frame, at={"dose": 0})
    assert (len(left_out.axes), len(held.axes)) == (3, 5)
    assert "at=" in left_out.get_supxlabel() and "dose at 0" in held.get_supxlabel()
    assert held.axes[-1].texts[0].get_text() == "0.90"
    with pytest.raises(ValueError, match="at="):
        fit.plot(frame, panels="matrix")


@pytest.mark.parametrize("y", [[1.0], [2.0] * 5, [np.nan, 1.0, np.nan], [1e-12, 3e-12], [0, 1, 1e6]])
def test_awkward_data_draw(y):
    fit, frame = fixed(), pd.DataFrame({"y": y})
    checks = fit.check_durations(frame, draws=20), fit.check_observations(frame, draws=20)
    figures = [fit.plot(frame), *(check.plot() for check in checks)]
    for figure in figures:
        figure.canvas.draw()
    assert [len(figure.axes) for figure in figures] == [5, 6, 2]
    assert all(0 < check.p_value <= 1 for check in checks)


def test_panels_draw_a_fits_arrays_on_given_axes():
    fit, (left, right) = fixed(), plt.subplots(1, 2)[1]
    assert plot_dwell(fit.dwell_times()["dwell_pmf"], ax=left) is left
    assert left.lines[1].get_ydata()[:2] == pytest.approx([0.2, 0.16])
    assert plot_matrix(fit.dynamics(), ax=right) is right
    assert len(plt.get_fignums()) == 1
    with pytest.raises(ValueError, match="panels must be among"):
        fit.plot(fit.simulate(5), panels=["trace"])


def test_a_spike_of_zeros_does_not_flatten_the_histogram():
    frame = fixed().simulate(400, random_seed=0)
    spiked = frame.assign(y=frame["y"].where(frame.index % 3 == 0, 0))
    assert [fixed().plot(f, panels="emissions").axes[0].get_yscale() for f in (frame, spiked)] == ["linear", "log"]

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import softmax

from bayes_hmm.plots.style import state_colours
from bayes_hmm.plots.switching import plot_permutations, plot_traces
from bayes_hmm.relabel import Symmetry
from bayes_hmm.results.switching import METHODS, agreement, relabel_draws

NAMES = ["_low", r"$\nonsense$", "high"]
DIMS = ("k", "k2")


def mixture(scramble):
    """Draws as Stan would give them, with labels from 1, scrambled one by one without the package."""
    rng, shape = np.random.default_rng(0), scramble.shape[:2]
    mu = rng.normal([0, 3, 6], 0.3, (*shape, 3))
    moves = rng.normal(np.arange(9).reshape(3, 3), 0.1, (*shape, 3, 3))
    p = softmax(-0.5 * (rng.normal(3 * (np.arange(30) % 3))[:, None] - mu[:, :, None]) ** 2, axis=-1)
    z = p.argmax(axis=-1)
    for at in np.ndindex(shape):
        order = scramble[at]
        mu[at], p[at], moves[at] = mu[at][order], p[at][:, order], moves[at][np.ix_(order, order)]
        z[at] = [list(order).index(label) for label in z[at]]
    lp = np.zeros(shape)
    lp[2, 5] = 1
    lead = ("chain", "draw")
    posterior = xr.Dataset(
        {
            "moves": ((*lead, "k", "k2"), moves),
            "mu": ((*lead, "k"), mu),
            "fixed": ((*lead, "k"), np.ones_like(mu)),
            "z": ((*lead, "row"), z + 1),
            "p": ((*lead, "k", "row"), p.swapaxes(2, 3)),
        },
        coords={"k": NAMES, "k2": NAMES},
    )
    return xr.DataTree.from_dict(
        {
            "posterior": posterior,
            "posterior_predictive": xr.Dataset({"z_new": posterior["z"].astype(float), "y": posterior["mu"]}),
            "log_prior": posterior[["mu"]],
            "prior": posterior.isel(draw=slice(7)),
            "sample_stats": xr.Dataset({"lp": (lead, lp)}),
        }
    )


SCRAMBLE = np.tile(np.arange(3), (4, 100, 1))
SCRAMBLE[0] = [1, 2, 0]
SCRAMBLE[1, 30:50] = [2, 0, 1]
TRUTH, SWITCHED = mixture(np.tile(np.arange(3), (4, 100, 1))), mixture(SCRAMBLE)
OPTIONS = {"probabilities": "p", "labels": ["z", "z_new"], "by": "mu", "dims": DIMS, "first_label": 1}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_restores_the_whole_tree(method):
    result = relabel_draws(SWITCHED, method, **OPTIONS)
    for group in ("posterior", "posterior_predictive", "log_prior"):
        xr.testing.assert_identical(result.draws[group], TRUTH[group])
    xr.testing.assert_identical(result.draws["prior"], SWITCHED["prior"])
    xr.testing.assert_identical(SWITCHED, mixture(SCRAMBLE))
    assert result.switches_within.values.tolist() == [0, 2, 0, 0]
    assert result.switches_between == 1
    assert result.ambiguity.max() < 0.5


def test_report_agrees_with_arviz():
    result = relabel_draws(SWITCHED, "pivot", dims=DIMS, probabilities="p")
    row = result.convergence.loc["mu"]
    assert row["r_hat_before"] == az.rhat(SWITCHED, var_names="mu")["mu"].max() > 1.2
    assert row["ess_after"] == az.ess(TRUTH, var_names="mu")["mu"].min() > 10 * row["ess_before"]
    assert list(result.convergence.index) == ["moves", "mu", "fixed"]
    assert "within each chain: 0, 2, 0, 0" in repr(result)


def test_datasets_arrays_and_given_pivots():
    switched, truth = SWITCHED["posterior"].to_dataset(), TRUTH["posterior"].to_dataset()
    p = switched["p"].values.swapaxes(2, 3)
    for given in (p, p.reshape(400, 30, 3), switched["p"]):
        xr.testing.assert_identical(relabel_draws(switched["mu"], probabilities=given, dims="k").draws, truth["mu"])
    ordered = relabel_draws(switched.drop_vars("z"), "order", by="moves", dims=DIMS)
    xr.testing.assert_identical(ordered.draws, truth.drop_vars("z"))

    mu, z = switched["mu"].values.reshape(400, 3), switched["z"].values.reshape(400, 30)
    for result in (
        relabel_draws(mu, "order", by=mu),
        relabel_draws(mu, "pivot", pivot=[0, 3, 6]),
        relabel_draws(mu, "ecr", labels=z, pivot=np.arange(30) % 3 + 1, first_label=1),
    ):
        np.testing.assert_array_equal(result.draws, truth["mu"].values.reshape(400, 3))
    assert result.convergence.loc["value", "ess_after"] > 100


def test_twin_states_are_ambiguous_unless_they_may_not_be_swapped():
    twins = SWITCHED["posterior"]["mu"].values[3][:, [0, 0, 2]]
    assert (relabel_draws(twins, "pivot").ambiguity == 1).all()
    assert (relabel_draws(twins, "pivot", symmetry=Symmetry.none(3)).ambiguity == 0).all()


def test_agreement_ignores_one_common_permutation():
    permutations = Symmetry.full(3).random(np.random.default_rng(0), 50)
    other = permutations[:, [1, 2, 0]]
    other[:5] = permutations[:5]
    assert agreement({"a": permutations, "b": other}).to_numpy().tolist() == [[1, 0.9], [0.9, 1]]


def test_agreement_of_methods_on_the_reference(reference):
    frame, spec = reference("stephens")
    means = pd.read_csv(reference.folder / "stephens" / "stephens_params.csv")["mean"].to_numpy().reshape(200, 3)
    p, z = frame[["p0", "p1", "p2"]].to_numpy().reshape(200, 60, 3), frame["z"].to_numpy().reshape(200, 60)
    results = {m: relabel_draws(means, m, probabilities=p, labels=z, by=means) for m in METHODS}
    np.testing.assert_allclose(results["stephens"].draws.mean(0), spec["stephens"]["relabelled_mean_of_mean"])
    expected = spec["draws_agreeing_with_stephens_up_to_one_global_permutation"]
    shares = agreement(results)["stephens"]
    assert (shares["ecr"], shares["order"]) == (expected["ecr"] / 200, expected["ordering_by_mean"] / 200)


def test_figures_show_the_draws_and_keep_names_as_text():
    result = relabel_draws(SWITCHED, **OPTIONS)
    figure = result.plot("mu")
    figure.canvas.draw()
    for ax, tree in zip(figure.axes, (SWITCHED, TRUTH), strict=False):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), tree["posterior"]["mu"][..., 0].values.ravel())
    assert [text.get_text() for text in figure.axes[1].get_legend().texts] == [
        "_low",
        r"\$\nonsense\$",
        "high",
    ]
    assert result.plot().axes[0].get_ylabel() == "moves"
    own, axes = plt.subplots(3)
    assert plot_traces(result.before["mu"], result.after["mu"], axes[:2]) is own
    assert plot_permutations(result.permutations, axes[2]) is own
    assert len(set(state_colours(12))) == 12
    plt.close("all")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "magic"}, "method must be one of"),
        ({"probabilities": None}, "needs probabilities="),
        ({"method": "ecr", "labels": None}, "needs labels="),
        ({"method": "order", "by": None}, "needs by="),
        ({"method": "order", "by": "z"}, "none of them"),
        ({"method": "order", "by": ["mu", "moves"]}, "one number"),
        ({"labels": "typo"}, "No variable"),
        ({"first_label": 0}, "first_label"),
        ({"dims": "state"}, "dims="),
        ({"probabilities": np.full((5, 30, 3), 1 / 3)}, "does not match"),
        ({"probabilities": np.full((400, 30, 2), 1 / 2)}, "of 3 states"),
        ({"symmetry": Symmetry.full(2)}, "of 2 states"),
        ({"draws": np.ones(3)}, "Bare draws"),
        ({"draws": xr.DataTree()}, "posterior"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        relabel_draws(**{"draws": SWITCHED} | OPTIONS | changes)

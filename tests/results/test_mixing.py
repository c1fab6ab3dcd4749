"""R-hat, effective sample sizes and Monte Carlo errors against ArviZ's."""

import arviz_stats
import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from bayes_hmm.results.summary import convergence


@given(st.integers(0, 2**32), st.integers(2, 4), st.sampled_from([4, 5, 9, 40, 301]))
def test_the_numbers_are_those_of_arviz(seed, chains, draws):
    rng = np.random.default_rng(seed)
    series = [lfilter([1], [1, -r], rng.standard_t(3, (chains, draws))) for r in (-0.6, 0, 0.5, 0.98)]
    x = np.stack([*series, series[2].round(), series[1] + np.arange(chains)[:, None]], axis=-1)
    x = xr.DataArray(x[..., np.ptp(x, axis=1).all(axis=0)], dims=("chain", "draw", "entry"), name="x")
    table = convergence(x.to_dataset(), mcse=True)
    with np.errstate(all="ignore"):
        assert_allclose(table["ess_bulk"], arviz_stats.ess(x, method="bulk"), rtol=1e-8)
        assert_allclose(table["ess_tail"], arviz_stats.ess(x, method="tail", prob=(0.05, 0.95)), rtol=1e-8)
        assert_allclose(table["r_hat"], arviz_stats.rhat(x), rtol=1e-8)
        assert_allclose(table["mcse_median"], arviz_stats.mcse(x, method="median"), rtol=1e-8)

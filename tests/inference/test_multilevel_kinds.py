"""Slopes, correlations, nesting and new groups in each kind of model, from the fit to the saved file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_hmm as bh

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Estimated shape parameter")]
COLUMNS = {"sequence": ["id", "day"], "time": "t"}
MODELS = {
    "hmm": bh.HMM(2, {"y": bh.Ordinal(range(5), mu="~ (1 | p | id)")}, transitions="~ (1 | id/day)", **COLUMNS),
    "hsmm": bh.HSMM(2, {"y": bh.Normal(mu="~ x + (1 + x | id)")}, dwell=bh.dwell.Poisson(mu="~ (1 | id)"), **COLUMNS),
    "cthmm": bh.CTHMM(2, {"y": bh.Normal(mu="~ (1 | p | id)")}, transitions="~ (1 | p | id)", **COLUMNS),
}


def diaries(rng, people, shift):
    """Episodes last about six rows. Each person's level is `shift` in both states, and the states lie 3 apart."""
    rows = pd.MultiIndex.from_product([people, range(2), range(30)], names=["id", "day", "t"]).to_frame(index=False)
    high = np.repeat(np.arange(len(rows)) % 2, 1 + rng.poisson(5, len(rows)))[: len(rows)]
    level = 0.5 + 3 * high + np.repeat(shift, 60) + rng.normal(0, 0.45, len(rows))
    return rows.assign(x=rng.normal(size=len(rows)), y=level, high=high)


@pytest.mark.parametrize("kind", MODELS)
def test_a_fit_recovers_the_people_and_serves_a_new_one(kind, tmp_path):
    rng, model = np.random.default_rng(0), replace(MODELS[kind], order_by="y_mu")
    shift = rng.normal(0, 0.5, 14)
    data, new = diaries(rng, range(14), shift), diaries(rng, [98, 99], [-0.8, 0.8])
    if kind == "hmm":
        data, new = (rows.assign(y=rows["y"].round().clip(0, 4)) for rows in (data, new))
    fit = model._refit(data, rng, draws=150, tune=150, chains=2)
    effects = fit.posterior["y_mu_id_effect"].mean(("chain", "draw", "state"))
    assert np.corrcoef(effects, shift)[0, 1] > 0.9
    if kind != "hsmm":
        assert fit.posterior["id_p_corr"].sel(id_p_of="y_mu_id[0]", id_p_with="y_mu_id[1]").median() > 0.4

    fit.save(tmp_path / "fit.nc")
    loaded = bh.load(tmp_path / "fit.nc")
    swapped = loaded.permute([1, 0])
    assert swapped.permute([1, 0]).posterior.equals(fit.posterior)
    assert_allclose(swapped.loo("id").elpd, fit.loo("id").elpd, atol=3)

    assert_allclose(loaded.smooth(new), fit.smooth(new))
    assert (fit.viterbi(new).values == new["high"]).mean() > 0.95
    assert (fit.filter(new, draws=60).argmax("state").values == new["high"]).mean() > 0.9
    own = fit.by_group("id", new).draws["y_mu"].mean(("chain", "draw", "state")).values
    assert own[1] - own[0] > 1.2

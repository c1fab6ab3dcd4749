"""A likelihood whose supremum lies at an infinite dwell time."""

import numpy as np
import pandas as pd
import pytest

import bayes_hmm as bh
from bayes_hmm.errors import EndlessEpisodes
from bayes_hmm.inference import resolution


def test_fit_mle_names_episodes_that_become_endless(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": 4 * (np.arange(60) // 6 % 2) + rng.normal(size=60), "x": rng.integers(2, size=60)})
    model = bh.HSMM(2, {"y": bh.Normal()}, dwell=bh.dwell.NegativeBinomial(mu="~ x"))
    found = resolution.maximise_peaks

    def run_away(*arguments):
        """Where the climb ends on hourly electricity demand, whose episodes never begin at night."""
        groups = found(*arguments)
        groups["posterior"]["dwell_mu_typical"][:], groups["posterior"]["dwell_alpha"][:] = 1e56, 0.013
        return groups

    monkeypatch.setattr(resolution, "maximise_peaks", run_away)
    with pytest.raises(ValueError, match=r"no maximum.*Use fit") as refusal:
        model.fit_mle(data, starts=1, random_seed=1)
    assert isinstance(refusal.value.__context__, EndlessEpisodes)

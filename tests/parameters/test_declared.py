"""How families take their parameters, the package's own and those that a user writes."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_hmm as bh


class Laplace(bh.Emission):
    distribution, roles = pm.Laplace, {"mu": "location", "b": "spread"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bh.Normal(sd=1), "Normal has no parameter 'sd'"),
        (lambda: Laplace(sigma=1), "Laplace has no parameter 'sigma'"),
        (lambda: bh.Normal(0, 1), r"Call it as Normal\(\*, mu=None, sigma=None, shared=\(\), ar=0\)"),
        (lambda: bh.Poisson(ar=1), "ar needs a Normal or StudentT"),
        (lambda: Laplace(ar=1), "ar needs a Normal or StudentT"),
        (lambda: bh.dwell.FreePmf(maximum=3, tail=0.5), "no parameter 'tail'"),
        (bh.Emission, "has no roles"),
        (bh.dwell.DwellLaw, "has no roles"),
        (lambda: type("Mine", (bh.Emission,), {"roles": {"mu": "centre"}}), "roles must be one of 'location'"),
        (lambda: type("Mine", (bh.Emission,), {"support": "whole"}), "support must be one of 'real'"),
        (lambda: type("Mine", (bh.dwell.DwellLaw,), {"roles": {"mu": "spread"}}), "roles must be one of 'size'"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_keywords_keep_their_order_by_which_a_model_handed_back_to_load_is_compared():
    assert list(bh.Normal(sigma=1, mu=0).arguments()) == ["sigma", "mu"]
    assert list(bh.Normal(mu=0, sigma=1).arguments()) == ["mu", "sigma"]


@pytest.mark.parametrize("family", [bh.Gamma(mu="~ x", shared="sigma"), bh.dwell.Weibull(alpha=2), Laplace(b=1)])
def test_a_family_can_be_pickled(family):
    assert repr(pickle.loads(pickle.dumps(family))) == repr(family)


def test_two_subclasses_of_one_name_do_not_share_a_compiled_model():
    for distribution, reference in ((pm.Normal, stats.norm), (pm.LogNormal, stats.lognorm(1))):
        mine = type("Mine", (bh.Emission,), {"distribution": distribution, "roles": {"mu": "location"}})
        fit = bh.HMM(2, {"y": mine()}).fix(initial=[1, 0], transition=[[0.9, 0.1], [0.2, 0.8]], y_mu=[0, 1])
        np.testing.assert_allclose(fit.log_likelihood({"y": [2.0]}).item(), reference.logpdf(2.0))


class Scaled(bh.Emission):
    roles = {"mu": "location"}

    def __init__(self, sigma):
        self.sigma = sigma
        super().__init__()

    def dist(self, mu):
        return pm.Normal.dist(mu, self.sigma)


def test_objects_of_one_subclass_do_not_share_a_compiled_model():
    for sigma in (1.0, 3.0):
        fit = bh.HMM(2, {"y": Scaled(sigma)}).fix(initial=[1, 0], transition=[[0.9, 0.1], [0.2, 0.8]], y_mu=[0, 1])
        np.testing.assert_allclose(fit.log_likelihood({"y": [2.0]}).item(), stats.norm(0, sigma).logpdf(2.0))


def with_own(power=2.0, sigma=1.0, **fixed):
    def logits(self, x, scale):
        return bh.likelihood.hazards.from_log_survival(x, lambda y: -((y / scale[..., None]) ** power))

    mine = type("Mine", (bh.dwell.DwellLaw,), {"roles": {"scale": "size"}, "logits": logits})
    return bh.HSMM(2, {"y": Scaled(sigma)}, dwell=mine(**fixed))


def test_load_takes_back_only_the_subclasses_that_were_saved(tmp_path):
    with_own().fix(initial=[1, 0], y_mu=[0, 1], dwell_scale=5).save(path := tmp_path / "fit.nc")
    assert bh.load(path, model=with_own()).posterior["dwell_scale"].values.ravel().tolist() == [5, 5]
    for other in (with_own(power=3.0), with_own(sigma=2.0), with_own(scale=[5, None])):
        with pytest.raises(ValueError, match="not the model"):
            bh.load(path, model=other)

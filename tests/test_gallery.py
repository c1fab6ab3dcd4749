"""Every model in `models/` runs and recovers its truth, and PyMC's other methods work on the distributions."""

import pkgutil
from importlib import import_module

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bayes_hmm as bh
import models
from bayes_hmm._backend.compiled import evaluate, interpreted
from bayes_hmm.likelihood import hsmm_loglik
from models import gaussian, illness_death, negative_binomial_dwell

pytestmark = pytest.mark.filterwarnings("ignore::bayes_hmm.FitWarning")  # the runs are short

NAMES = [module.name for module in pkgutil.iter_modules(models.__path__)]
ORDERED = {"change_points", "illness_death"}


@pytest.mark.parametrize("name", NAMES)
def test_recovery(name, capsys):
    module = import_module(f"models.{name}")
    fit = module.main(draws=200, chains=2)
    for parameter, truth in module.TRUTH.items():
        draws = fit.posterior[parameter]
        mean, sd = draws.mean(("chain", "draw")).values, draws.std(("chain", "draw")).values
        assert np.all(abs(mean - truth) < 3.5 * sd), parameter
        assert np.all(sd < 0.5 + abs(truth)), parameter
    assert np.mean(fit.viterbi(draws=20).values == module.simulate()["state"]) > 0.9
    assert fit.symmetry.is_trivial == (name in ORDERED) == ("labels_as_sampled" in fit.diagnose().kinds)
    assert "episode lengths" in capsys.readouterr().out


@pytest.mark.parametrize("mean", [5.0, 200.0])
def test_the_age_limit_leaves_the_likelihood_alone(mean):
    data = negative_binomial_dwell.simulate(3)
    model, mu, alpha = negative_binomial_dwell.build(data), np.array([mean, 10.0]), np.array([0.7, 8.0])
    values = [np.array([-1.5, 1.5]), np.array(0.0), np.log(mu), np.log(alpha)]
    [ours] = interpreted(model.value_vars, [model.observedlogp])(*values)
    law, x = stats.nbinom(alpha[:, None], (alpha / (alpha + mu))[:, None]), np.arange(8000)
    with np.errstate(all="ignore"):
        hazard = np.nan_to_num(law.logpmf(x) - law.logsf(x), nan=np.inf, posinf=np.inf)
    log_emission = stats.norm.logpdf(data[["y"]], [-1.5, 1.5])
    whole = hsmm_loglik((1 + mu) / (1 + mu).sum(), 1 - np.eye(2), hazard, log_emission, lengths=[50] * 3)
    assert ours == pytest.approx(evaluate(whole).sum(), abs=1e-6)


def assert_near_the_truth(model, idata):
    posterior = bh.from_pymc(model, idata).posterior
    np.testing.assert_allclose(posterior["mu"].mean(("chain", "draw")), gaussian.TRUTH["mu"], atol=0.3)


@pytest.mark.parametrize("options", [{"nuts_sampler": "pymc", "cores": 2}, {"nuts_sampler": "numpyro", "chains": 1}])
def test_other_samplers(options):
    pytest.importorskip(options["nuts_sampler"])
    with gaussian.build(gaussian.simulate()) as model:
        start = {"mu": np.array([3.0, -3.0, 0.0])}
        idata = pm.sample(60, tune=100, initvals=start, random_seed=1, progressbar=False, **{"chains": 2} | options)
    assert_near_the_truth(model, idata)


def test_advi():
    with gaussian.build(gaussian.simulate()) as model:
        options = {"obj_optimizer": pm.adam(learning_rate=0.02), "progressbar": False, "random_seed": 1}
        idata = pm.fit(1500, start={"mu": np.array([2.0, -2.0, 0.0])}, **options).sample(200, random_seed=1)
    assert_near_the_truth(model, idata)


def test_find_map():
    model = illness_death.build(illness_death.simulate())
    fit = bh.from_pymc(model, pm.find_MAP(model=model, return_inferencedata=True, jitter=False, progressbar=False))
    for parameter, truth in illness_death.TRUTH.items():
        np.testing.assert_allclose(fit.posterior[parameter][0, 0], truth, atol=0.15)

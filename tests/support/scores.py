"""Leave-one-out terms by row."""

from bayes_hmm.results import scores
from tests.support.normal import SAMPLES


def row_terms(fit, data):
    return scores.pointwise(fit._draws(), fit._data(data), "row").squeeze(SAMPLES)

"""The scale of a formula's plain terms, which makes the default priors of their coefficients free of units."""

import numpy as np

from bayes_hmm.arrays import Floats
from bayes_hmm.data.design import Design
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.roles import is_wild


def without_wild_rows(terms: Floats) -> Floats:
    """The rows in which no term is wild, unless the others are needed to tell the terms apart."""
    wild = np.any([np.zeros(len(terms), dtype=bool), *map(is_wild, terms.T)], axis=0)
    if not wild.any() or wild.mean() > 0.5:
        return terms
    x = terms[~wild] - terms[~wild].mean(axis=0)
    spread = x.std(axis=0)
    return terms[~wild] if spread.all() and np.linalg.matrix_rank(x / spread, 1e-6) == len(spread) else terms


def standardising(design: Design, terms: Floats, mix: bool) -> Floats:
    """B such that `terms` @ B.T have unit size, whatever the covariates' units and zeros.

    With `mix`, a term such as x:z or x**2 is first cleared of the earlier terms in the same columns.
    Offsets are left out.
    """
    kept = np.flatnonzero(~design.offsets)
    names, sources = ([own[t] for t in kept] for own in (design.terms, design.sources))
    terms, reads = terms[:, kept], [design.term_columns[t] for t in kept]
    x = terms - terms.mean(axis=0)
    spread = x.std(axis=0)
    sizes = np.abs(terms).max(axis=0)
    r = np.abs(np.diag(np.linalg.qr(x / np.where(spread > 0, spread, 1), mode="r"))) / len(x) ** 0.5
    for term, name in enumerate(names):
        if spread[term] <= 1e-13 * sizes[term] or term >= len(r) or r[term] < 1e-9:
            raise DataError(
                f"The term {name} is constant, or follows from the terms before it. Remove it from the formula."
            )
    basis = np.eye(len(spread))
    for term, (source, columns) in enumerate(zip(sources, reads, strict=True)):
        earlier = [t for t in range(term) if mix and reads[t] <= columns and sources[t] != source]
        if earlier:
            basis[term, earlier] = -np.linalg.lstsq(x[:, earlier] / spread[earlier], x[:, term])[0] / spread[earlier]
        cleared = x @ basis[term]
        two_valued = not earlier and len(np.unique(cleared)) == 2
        basis[term] /= np.ptp(cleared) / 1.5 if two_valued else cleared.std()
    return basis

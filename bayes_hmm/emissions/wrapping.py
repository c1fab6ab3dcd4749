"""A family that is made from another, whose parameters, settings and data columns become its own."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from bayes_hmm.arrays import Bools, Floats
from bayes_hmm.data.records import Records
from bayes_hmm.emissions.base import Emission
from bayes_hmm.parameters.base import Parameter
from bayes_hmm.parameters.declared import Given, Names
from bayes_hmm.parameters.predictors import BindingContext
from bayes_hmm.parameters.roles import PROBABILITY, Sample


class Wrapper(Emission):
    """`chances` are the settings of the probabilities that it adds to the family's parameters."""

    takes_zeros = False

    def __init__(self, family: Emission, chances: Mapping[str, Given], shared: Names) -> None:
        self.family, self._chances = family, list(chances)
        self.roles = family.roles | dict.fromkeys(chances, PROBABILITY)
        self.support, self.extra_names = family.support, family.extra_names
        shared = [*family.shared, *([shared] if isinstance(shared, str) else shared)]
        settings: dict[str, Any] = {**family.formulas, **family.fixed, **family.labelled, **chances}
        super().__init__(shared=list(dict.fromkeys(shared)), **settings)

    def arguments(self) -> dict[str, Any]:
        own = {name: value for name, value in super().arguments().items() if name in self._chances}
        shared = [name for name in self.shared if name not in self.family.shared]
        return {"family": self.family} | own | ({"shared": shared} if shared else {})

    @property
    def has_density(self) -> bool:
        return False

    @property
    def extra_columns(self) -> list[Hashable]:
        return self.family.extra_columns

    def read(self, records: Records, column: Any) -> Floats:
        """`extras` checks the values against their limits, and nothing else calls it if those are plain numbers."""
        self.extras(records, y := super().read(records, column))
        return y

    def extras(self, records: Records, y: Floats) -> dict[str, Floats]:
        return self.family.extras(records, y)

    def extras_for_draws(self, records: Records, y: Floats, new: Bools) -> dict[str, Floats]:
        return self.family.extras_for_draws(records, y, new)


class PointMasses(Wrapper):
    """A family beside values that have a probability of their own. `psi` is the probability of the family's part.

    Summarised values have a column for the family's own summary, and then one for each of the chances: 1 where its
    event happened, 0 where it did not, and NaN where it does not apply.
    """

    def placeholder(self, column: Any) -> Floats:
        values = self.family.placeholder(column)
        return np.column_stack([values, np.ones((len(values), len(self._chances)))])

    def _samples(self, sample: Sample) -> dict[str, Sample]:
        """What each parameter is learned from: the family's own see only the values that came from it."""
        weights = np.ones((len(sample.y), 1)) if sample.weights is None else sample.weights

        def of(y: Floats, kept: Bools) -> Sample:
            if kept.any():
                return Sample(y[kept], weights[kept])
            values = self.family.placeholder(None)
            return Sample(values, np.ones((len(values), weights.shape[1])))

        chances = {name: of(y, ~np.isnan(y)) for name, y in zip(self._chances, sample.y.T[1:], strict=True)}
        return dict.fromkeys(self.roles, of(sample.y[:, 0], sample.y[:, 1] == 1)) | chances

    def parameters(self, prefix: str, sample: Sample, context: BindingContext) -> dict[str, Parameter]:
        samples = self._samples(sample).items()
        return {name: self.by_state(name, prefix, self.roles[name], s, context.emitting) for name, s in samples}

    def guess(self, sample: Sample) -> dict[str, Any]:
        guess = {name: self.roles[name].guess(s) for name, s in self._samples(sample).items()}
        return guess | {name: np.clip(guess[name], 0.01, 0.99) for name in self._chances}

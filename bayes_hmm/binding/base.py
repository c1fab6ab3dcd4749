"""The seam between a model and everything that is done with its draws."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayes_hmm.arrays import STATE_DIMS, Array, Bools, Floats, Ints
from bayes_hmm.chains.base import HiddenChain
from bayes_hmm.chains.constant import ConstantDynamics
from bayes_hmm.data.records import Records
from bayes_hmm.parameters.priors import Prior

type Values = Mapping[str, Floats]


@dataclass(frozen=True)
class Observed:
    """Data as a bound model has read them: each observed column in order, and the inputs of its graphs.

    `new_groups` lists, by the name of a group effect's weights, the levels that the fit has not seen. `weights` says
    how many sequences each one stands for, if that is not one.
    """

    records: Records
    values: dict[Hashable, Floats]
    inputs: dict[str, Array]
    new_groups: Mapping[str, list[Any]] = field(default_factory=dict)
    weights: Floats | None = None


class BoundModel(ABC):
    """Turns one draw and some data into a hidden chain and log-emissions, and states back into data.

    `variables` are the names that a draw must hold. `emitted` are the keys of `Observed.values` that are
    emissions. Those of one column are `discrete` or `continuous`, unless they mix a point mass with a density.
    """

    states: pd.Index
    variables: list[str]
    emitted: list[Hashable]
    discrete: list[Hashable]
    continuous: list[Hashable]
    priors: dict[str, Prior]
    state_dims: tuple[str, ...] = STATE_DIMS

    @abstractmethod
    def read(self, data: Any) -> Observed:
        """Check and arrange a user's data."""

    @abstractmethod
    def evaluate(self, draw: Values, observed: Observed) -> tuple[HiddenChain, Floats]:
        """The chain, and log p(y_t | state) as (rows, states). Safe to call from several threads."""

    @abstractmethod
    def emit(
        self, draw: Values, observed: Observed, path: Ints, new: Bools | None, rng: np.random.Generator
    ) -> dict[Hashable, Floats]:
        """The values, drawn afresh given `path` at the rows that are `new`: by default, those that are observed."""

    @abstractmethod
    def with_values(self, observed: Observed, values: dict[Hashable, Floats]) -> Observed:
        """The same design with other values, missing in the same cells."""

    @abstractmethod
    def extend(self, observed: Observed, steps: int | None, future: Any) -> tuple[Observed, Ints]:
        """The data with empty rows added to every sequence, and those rows as (sequences, steps)."""

    @abstractmethod
    def template(self, n: Any, like: Any) -> tuple[Observed, Bools | None]:
        """A design to simulate on, and the rows that `emit` should take as new."""

    @abstractmethod
    def columns(self, values: Mapping[Hashable, Floats]) -> dict[Hashable, Array]:
        """Values as the user wrote them: labels for codes, and whole numbers for counts."""

    @abstractmethod
    def table(self, observed: Observed) -> pd.DataFrame:
        """A frame, in the caller's row order, that `read` turns back into `observed`."""

    @abstractmethod
    def held_constant(self, values: Values, at: pd.DataFrame | None) -> ConstantDynamics:
        """The dynamics of many draws, with any covariates held at each row of `at`."""

    @abstractmethod
    def cdf(self, draw: Values, observed: Observed, column: Hashable, y: Floats) -> Floats:
        """P(the column is at most y_t | state), as (rows, states)."""

    def scale(self, column: Hashable) -> str:
        """What an emitted column's numbers are: "linear" amounts, "nominal" or "ordinal" codes, "circular" radians."""
        return "linear"

    @property
    def is_approximate(self) -> bool:
        """Whether the likelihood depends on limits or a mesh, which `resolved` sets."""
        return False

    def is_fitted_exactly(self, observed: Observed) -> bool:
        """Whether the density that fits these data is the same at any resolution, even if the chain is not."""
        return not self.is_approximate

    def resolved(self, draws: Sequence[Values], observed: Observed, tolerance: float) -> Observed:
        """The data at a resolution that keeps each draw's log-likelihood within `tolerance` of the exact one.

        It is the same object if its own resolution will do.
        """
        return observed

    def unit_length(self, unit: Any) -> float:
        """The model's own unit of time, or step, in another unit."""
        raise ValueError("unit needs a model with a time column and data. Give the length of a step with step=.")

    def for_replicates(self, draw: Values, observed: Observed) -> Observed:
        """The data with whatever many replicates can share, under draws like this one."""
        return observed

    def replicate(
        self,
        draw: Values,
        observed: Observed,
        rng: np.random.Generator,
        *,
        chain: HiddenChain | None = None,
        new: Bools | None = None,
    ) -> tuple[Observed, Ints]:
        """New data with the design and the missing cells of `observed`, and their hidden path.

        `chain` saves evaluating the draw again, if the caller has it. `new` is as for `emit`.
        """
        path = (chain or self.evaluate(draw, observed)[0]).simulate(rng)
        return self.with_values(observed, self.emit(draw, observed, path, new, rng)), path

"""The methods of a `Fit` that concern which state has which label."""

from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayes_hmm.arguments import NAMES, array_of, brief, checked, one_of
from bayes_hmm.arrays import CHAIN, DRAW, STATE, Seed
from bayes_hmm.fit.base import FitBase
from bayes_hmm.inference.labelled_draws import permuted_groups
from bayes_hmm.parameters.labelled import aligned, nested
from bayes_hmm.relabel import align, invert, permute
from bayes_hmm.relabel.draws import densest_draw, in_order_of
from bayes_hmm.relabel.permutations import PERMUTATIONS, as_permutations
from bayes_hmm.results import states
from bayes_hmm.results.draws import Draws
from bayes_hmm.results.labelling import relabel_again
from bayes_hmm.results.switching import METHODS, Relabelling


class Labels(FitBase):
    @property
    def permutations(self) -> xr.DataArray:
        """How each draw was relabelled, as (chain, draw, state): the sampler's label that became each state."""
        if "relabelling" not in self._groups:
            raise ValueError("Only the results of fit(), fit_mle() and from_pymc() record a relabelling.")
        return self._groups["relabelling"]["permutation"]

    @property
    def raw_posterior(self) -> xr.Dataset:
        """The draws with the labels that the sampler gave them, as a Dataset like `posterior`."""
        if "raw_posterior" in self._groups:
            return self._groups["raw_posterior"]
        return permute(self.posterior, invert(self.permutations.values))

    @checked(permutations=PERMUTATIONS)
    def permute(self, permutations: Any) -> Self:
        """Put the states in another order.

        Parameters
        ----------
        permutations : integers (state) or (chain, draw, state)
            One permutation for all draws, or one for each. Entry k is the number, from 0, of the present state that
            becomes state k.

        Returns
        -------
        Fit
            A relabelled copy.

        Raises
        ------
        ValueError
            If a permutation would change the posterior, because the model tells those states apart.
        """
        if isinstance(permutations, pd.Series):
            order = aligned("permutations", nested("permutations", permutations), {STATE: self.states})
            permutations = np.nan_to_num(order, nan=-1).astype(np.int64)
        permutations = as_permutations(in_order_of(self.posterior, permutations, (CHAIN, DRAW, STATE)))
        symmetry = self.symmetry
        if permutations.shape[-1] != len(self.states):
            raise ValueError(f"A permutation must have an entry for each of the {len(self.states)} states.")
        if not all(map(symmetry.contains, np.unique(permutations.reshape(-1, permutations.shape[-1]), axis=0))):
            raise ValueError("That permutation would change the posterior: allowed, known or the priors forbid it.")
        groups = permuted_groups(self._groups, permutations, self._bound.state_dims)
        if (permutations != np.arange(len(self.states))).any():
            groups |= {
                k: v.assign_attrs(order="by permute() or align()") for k, v in groups.items() if "order" in v.attrs
            }
        return self._with_groups(groups)

    def align(self, other: FitBase, data: Any = None) -> Self:
        """Label the states like those of another fit, by matching their state probabilities on the same data.

        Parameters
        ----------
        other : Fit
            Any fit, such as the truth from `fix`. It may be of another kind, and have more or fewer states.
        data : data frame, optional
            By default, the data that were fitted.

        Returns
        -------
        Fit
            A relabelled copy of this fit. Its states come in the order of those that they match. If it has more states
            than `other`, the spare ones come last, the largest first. `bh.relabel.counterparts` tells which is which.
        """
        if not isinstance(other, FitBase):
            raise ValueError(f"other must be a fit, such as the result of fix(), not {brief(other)}.")
        data = self._bound.table(self._data()) if data is None else data
        own, theirs = (states.smoothed(fit._draws(200), fit._data(data)).values for fit in (self, other))
        return self.permute(align(own, theirs, self.symmetry))

    @checked(method=one_of(*METHODS), by=NAMES | array_of("an array (chain, draw, state, ...)"))
    def relabel(self, method: str = "stephens", *, by: Any = None, random_seed: Seed = None) -> Relabelling:
        """Relabel the sampler's raw draws by a method of your choice, to study label switching.

        `posterior` is already relabelled. Under every method, a state's name means what it means there.

        Parameters
        ----------
        method : "stephens", "ecr", "ecr_iterative", "pivot" or "order", default "stephens"
            "stephens" matches state probabilities, the ECR methods match sampled paths, "pivot" matches parameters, and
            "order" sorts by one.
        by : str, list of str or array (chain, draw, state, ...), optional
            The parameter that "order" sorts by, or those that "pivot" matches. By default "pivot" takes the parameters
            that best tell the states apart.
        random_seed : int or numpy.random.Generator, optional
            Makes the result repeatable.

        Returns
        -------
        Relabelling
            The relabelled `draws`, with the switches, losses, ambiguity and convergence, and `plot()`.
        """
        raw = self.raw_posterior
        draws, pivot = Draws.of(self._bound, raw), densest_draw(self._groups)
        named = self.permutations.values
        return relabel_again(draws, raw, self._data(), self.symmetry, method, by, pivot, random_seed, named)

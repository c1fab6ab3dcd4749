"""What corresponds between a truth and the fit of a model, which may be another: its parameters, and its states."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bayes_hmm.arrays import CHAIN, DRAW, ENTRIES, STATE, STATE_DIMS, Array, Bools, Floats, Ints
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.emissions.base import Emission
from bayes_hmm.emissions.families import Gamma, NegativeBinomial, Normal, Poisson, StudentT
from bayes_hmm.emissions.stream import Stream
from bayes_hmm.fit import Fit
from bayes_hmm.model import Model
from bayes_hmm.relabel import Symmetry, align, counterparts
from bayes_hmm.relabel.targets import shared_rows

_MU_IS_THE_MEAN = (Normal, StudentT, Gamma, Poisson, NegativeBinomial)
_AS_GOOD = 0.5
"""A spare state may stand in for a matched one if it shares this much as many rows with the true state."""


def _make(family: Any) -> Any:
    """What a family is, apart from its settings by parameter."""
    settings = {name: value for name, value in family.arguments().items() if name not in (*family.roles, "shared")}
    own = {name: _make(v) if isinstance(v, Emission) else repr(v) for name, v in settings.items()}
    return type(family), {name: v for name, v in own.items() if name not in ("categories", "allowed")}


def _emission_meaning(stream: Stream, key: str) -> Any:
    family = stream.family
    is_mean = key == "mu" and type(family) in _MU_IS_THE_MEAN
    return family.ar if is_mean else _make(family), family.formulas.get(key)


def _meanings(model: Model, bound: BoundParts) -> dict[str, Any]:
    """By variable, whatever two models must share for its name to mean the same in both."""
    options = model.arguments()
    clock = bound.reader.regular, repr(options.get("step")), repr(options.get("unit"))
    laws = {repr((_make(law), law.formulas)) for law in getattr(model, "_laws", list)() if law is not None}
    meanings: dict[str, Any] = {"dwell_mean": clock}
    for parameter in bound.dynamics.parameters:
        if parameter.label.startswith("initial"):
            meanings[parameter.label] = model.initial if isinstance(model.initial, str) and "~" in model.initial else ""
        else:
            meanings[parameter.label] = clock, laws if parameter.label.startswith("dwell") else repr(model.transitions)
    for stream in bound.streams:
        meanings |= {parameter.label: _make(stream.family) for parameter in stream.parameters}
        for key, predictor in stream.predictors.items():
            meanings |= {parameter.label: _emission_meaning(stream, key) for parameter in predictor.parameters}
    return meanings


def own_variables(truth: Fit) -> list[str]:
    """The variables that mean the same in the truth and in a fit: not those at the covariates' averages."""
    return [str(name) for name in truth.posterior if not str(name).endswith(("_typical", "_z"))]


def shared_truth(truth: Fit, model: Model, bound: BoundParts) -> xr.Dataset:
    """The true values that the model, once `bound`, estimates under the same name and meaning.

    A parameter that only one of the two shares between its states is compared state by state.
    """
    ours, theirs = _meanings(truth.model, truth._bound_parts), _meanings(model, bound)
    dims = variable_dims(bound)
    true = truth.posterior[own_variables(truth)]
    constants = [p for p in truth._bound_parts.parameters if not p.size and p.name in dims]
    for p in constants:
        coords = {dim: list(truth._bound_parts.coords[dim]) for dim in p.dims}
        true[p.name] = xr.DataArray(truth._bound_parts.constants[p.name][None, None], coords, (CHAIN, DRAW, *p.dims))
    shared = xr.Dataset()
    for name, array in true.items():
        if name not in dims or name not in ours or ours[str(name)] != theirs[str(name)]:
            continue
        if STATE in dims[str(name)] and STATE not in array.dims:
            array = array.expand_dims({STATE: list(truth.states)}, axis=2)
        if {*dims[str(name)]} | {STATE} == {*array.dims[2:]} | {STATE}:
            shared[name] = array
    return shared.drop_dims([dim for dim in shared.dims if ENTRIES in shared[dim].attrs])  # their labels name states


def variable_dims(bound: BoundParts) -> dict[str, tuple[Any, ...]]:
    """The dimensions of each variable that a fit of the bound model will have."""
    return {p.label: p.dims for p in bound.free} | ({} if bound.dynamics.varies else {"dwell_mean": (STATE,)})


@dataclass(frozen=True)
class Places:
    """`true[k]` is the true state that the label k stands for, or -1 if that label is spare.

    `reference` has the true states' probabilities at some rows, and `symmetry` is the fit's.
    """

    true: Ints
    reference: Floats
    symmetry: Symmetry

    @classmethod
    def of(cls, p: Array, reference: Floats, symmetry: Symmetry, *, same_states: bool) -> Self:
        """Under other states than the truth's, the places are those that most draws `p` fill, however labelled."""
        if same_states:
            return cls(np.arange(p.shape[2]), reference, symmetry)
        matched = counterparts(p, reference)
        order = symmetry.ordering(np.where(matched < 0, np.nan, matched))
        found, counts = np.unique(np.take_along_axis(matched, order, axis=1), axis=0, return_counts=True)
        return cls(found[counts.argmax()], reference, symmetry)

    @property
    def _used(self) -> Bools:
        return self.true >= 0

    def _shared(self, p: Array) -> Floats:
        """(draw, label, state): the rows that a state shares with the true state of a label."""
        return shared_rows(p, self.reference)[:, self.true] * self._used[:, None]

    def closest(self, p: Array) -> Ints:
        """For each draw, the labels that bring its state probabilities closest to the true ones."""
        if len(self.true) == self.reference.shape[1]:
            return align(p, self.reference[:, self.true], self.symmetry)
        return self.symmetry.best(-self._shared(p))

    def misassigned(self, p: Array, labellings: list[Ints]) -> Floats:
        """Each labelling's share of wrong draws. Spare states may be in any order, and a copy will do."""
        right, shared = self.closest(p), self._shared(p)
        spare = np.take_along_axis(np.broadcast_to(~self._used, right.shape), np.argsort(right), axis=1)
        best = np.take_along_axis(shared, right[..., None], axis=2)
        allowed = (spare[:, None] & (shared >= _AS_GOOD * best)) | (right[..., None] == np.arange(len(self.true)))
        allowed[:, ~self._used] = True
        return np.array([1 - np.take_along_axis(allowed, own[..., None], 2).all((1, 2)).mean() for own in labellings])

    def like(self, draws: xr.Dataset, truth: xr.Dataset) -> xr.Dataset:
        """Relabelled draws with the truth's states and dimensions. A true state that has no label is NaN."""
        numbers = np.arange(self.reference.shape[1])
        dims = [dim for dim in STATE_DIMS if dim in draws.dims]
        placed = draws.isel(dict.fromkeys(dims, self._used)).assign_coords(dict.fromkeys(dims, self.true[self._used]))
        placed = placed.reindex(dict.fromkeys(dims, numbers)).assign_coords({dim: truth[dim].values for dim in dims})
        tied = [name for name in placed if STATE in truth[name].dims and STATE not in placed[name].dims]
        return placed.assign({name: placed[name].expand_dims({STATE: truth[STATE].values}, axis=2) for name in tied})

"""One model with each of several numbers of states."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayes_hmm.arguments import brief
from bayes_hmm.dwell.laws import DwellLaw
from bayes_hmm.errors import DataError
from bayes_hmm.model import Model

_INSTEAD = "Give as model a function that makes the model for a number of states, such as lambda k: bh.HMM(k, ...)."


def models_by_number(model: Model | Callable[[int], Model], numbers: Sequence[int], data: Any) -> dict[int, Model]:
    """Each model has been bound to the data, so what is wrong with it is refused before any is fitted."""
    if isinstance(model, Model):
        return _resized(model, numbers, data)
    models = {number: model(number) for number in numbers}
    for number, made in models.items():
        if not isinstance(made, Model) or len(made._state_names) != number:
            found = f"one with {len(made._state_names)}" if isinstance(made, Model) else brief(made)
            raise ValueError(f"model({number}) must give an HMM, an HSMM or a CTHMM with {number} states, not {found}.")
        made._target(data)
    return models


def _naming_states(model: Model) -> Iterator[str]:
    """The options whose meaning for a further state nobody can guess."""
    options = model.arguments()
    yield from (name for name in ("exact", "known", "allowed") if options.get(name) is not None)
    yield from (name for name in ("transitions", "initial") if not isinstance(options.get(name), str | None))
    if not isinstance(options.get("dwell"), DwellLaw | None):
        yield "dwell"
    for column, family in options.get("emissions", {}).items():
        if getattr(family, "allowed", None) is not None:
            yield f"allowed, in the emission of {column!r},"


def _resized(model: Model, numbers: Sequence[int], data: Any) -> dict[int, Model]:
    for option in _naming_states(model):
        raise ValueError(f"{option} names states, so it cannot be carried to another number of them. {_INSTEAD}")
    model._target(data)
    models = {}
    for number in numbers:
        try:
            models[number] = _with_states(model, number, data)
        except DataError:
            raise
        except (ValueError, TypeError) as error:
            raise ValueError(f"With {number} states: {str(error).rstrip('.')}. {_INSTEAD}") from None
    return models


def _with_states(model: Model, number: int, data: Any) -> Model:
    """Few states leave no choice of where to move, so what describes that choice is dropped there."""
    dependent: dict[str, Any] = dict.fromkeys(("priors", "transitions", "exogenous", "clocks", "order_by"))
    plain = replace(model, states=number, ordered=False, **dependent)
    moves = [p.name for p in plain._target(data).bound.free if p.name in ("transition", "jump", "generator")]
    sized = replace(plain, transitions=model.transitions if moves else None)
    covariates = {name for formula in sized._read_formulas() for name in formula.columns}
    exogenous, clocks = _among(model.exogenous, sized._reader().covariates), _among(model.clocks, covariates)
    sized = replace(sized, exogenous=exogenous, clocks=clocks)
    priors = _among(model.priors, sized._target(data).bound.priors)
    sized = replace(sized, priors=priors, ordered=model.ordered, order_by=model.order_by if number > 1 else None)
    sized._target(data)
    return sized


def _among(option: Any, names: Collection[Any]) -> Any:
    """The entries of a list or a dict that have these names, or None."""
    kept = [name for name in option or () if name in names]
    return ({name: option[name] for name in kept} if isinstance(option, Mapping) else kept) or None

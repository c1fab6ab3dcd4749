"""A model as text."""

from typing import Any

import pandas as pd

from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.data.labels import factorize, merges
from bayes_hmm.emissions.categorical import Labels
from bayes_hmm.errors import DataError
from bayes_hmm.parameters.cutpoints import Cutpoints
from bayes_hmm.specification import Specification

_UNITLESS = ("Sticky", "Dirichlet", "Beta", "VonMises", "LKJ")


def _merged(bound: BoundParts) -> list[str]:
    """A line for each label that the data spell in several ways."""
    if (records := bound.context.records) is None:
        return []
    columns: list[tuple[Any, Any]] = [item for design in bound.designs.values() for item in design.levels.items()]
    columns += [(s.column, s.family.levels) for s in bound.streams if isinstance(s.family, Labels)]
    columns += [(bound.known.column, bound.known.labels)] if bound.known else []
    columns += [(name, factorize(records.column(name), ids=True)[1]) for name in bound.reader.ids]
    lines = (
        f"In column {name!r}, {', '.join(map(repr, twins))} are all read as {label!r}."
        for name, labels in columns
        for label, twins in merges(records.column(name), pd.Index(labels).tolist()).items()
    )
    return list(dict.fromkeys(lines))


def describe(model: Specification, data: Any) -> str:
    arguments = {name: value for name, value in model.arguments().items() if name != "priors"}
    lines = [f"{type(model).__name__}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"]
    try:
        bound = model._bind(data)[0] if data is not None else model._bind(None, {})[0]
    except DataError:
        if data is not None:
            raise
        return "\n".join([*lines, *model._notes(), "Its parameters depend on the data: see model.describe(data)."])
    rows = {}
    ordinal = [stream for stream in bound.streams if stream.family.scale == "ordinal"]
    on_hidden_scale = {p.label for stream in ordinal for p in stream.parameters if not p.label.endswith("_coef")}
    for p in bound.free:
        in_steps = p.label.startswith("dwell_") and not p.label.endswith("_coef")
        unitless = p.prior.family in _UNITLESS or in_steps or p.label.endswith(("_z", "_ar"))
        unitless |= p.label in on_hidden_scale
        scaled = data is None and p.label not in (model.priors or {}) and not unitless
        shape = ", ".join(f"{dim}: {size}" for dim, size in zip(p.dims, p.shape, strict=True))
        prior = f"{p.prior.family}, scaled to the data" if scaled else repr(p.prior)
        rows[p.label] = f"({shape})", f"{prior} on the gaps" if isinstance(p, Cutpoints) else prior
    widths = max(map(len, rows), default=0), max((len(shape) for shape, _ in rows.values()), default=0)
    lines += [f"  {name:<{widths[0]}}  {shape:<{widths[1]}}  ~ {prior}" for name, (shape, prior) in rows.items()]
    order = model.order_by or ("the first emission's location" if model.emissions else "their mean dwell")
    rule = "The prior constrains the states to be" if model.ordered else "Interchangeable states are"
    return "\n".join([*lines, *_merged(bound), *model._notes(), f"{rule} ordered by {order}."])

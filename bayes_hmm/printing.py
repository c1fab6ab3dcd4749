"""A model as text."""

from typing import Any

from bayes_hmm.errors import DataError
from bayes_hmm.specification import Specification

_UNITLESS = ("Sticky", "Dirichlet", "Beta", "VonMises", "LKJ")


def describe(model: Specification, data: Any) -> str:
    arguments = {name: value for name, value in model.arguments().items() if name != "priors"}
    lines = [f"{type(model).__name__}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"]
    try:
        process = model._bind(data)[0] if data is not None else model._bind(None, {})[0]
    except DataError:
        if data is not None:
            raise
        return "\n".join([*lines, *model._notes(), "Its parameters depend on the data: see model.describe(data)."])
    rows = {}
    for p in process.free:
        in_steps = p.label.startswith("dwell_") and not p.label.endswith("_coef")
        unitless = p.prior.family in _UNITLESS or in_steps or p.label.endswith(("_z", "_ar"))
        scaled = data is None and p.label not in (model.priors or {}) and not unitless
        shape = ", ".join(f"{dim}: {size}" for dim, size in zip(p.dims, p.shape, strict=True))
        rows[p.label] = f"({shape})", f"{p.prior.family}, scaled to the data" if scaled else repr(p.prior)
    widths = max(map(len, rows), default=0), max((len(shape) for shape, _ in rows.values()), default=0)
    lines += [f"  {name:<{widths[0]}}  {shape:<{widths[1]}}  ~ {prior}" for name, (shape, prior) in rows.items()]
    order = model.order_by or ("the first emission's location" if model.emissions else "their mean dwell")
    return "\n".join([*lines, *model._notes(), f"Interchangeable states are ordered by {order}."])

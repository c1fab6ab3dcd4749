"""The unit of a dwell time. It is the model's own, a step or its unit of time, unless another is asked for."""

from dataclasses import dataclass
from typing import Any, Self

from bayes_hmm.binding.base import BoundModel
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.binding.pymc_model import BoundPymcModel
from bayes_hmm.parameters.options import check_unit

_NAMES = ("years", "months", "weeks", "days", "hours", "minutes", "seconds")


@dataclass(frozen=True)
class Unit:
    """The model's own unit is `length` of these."""

    name: str
    length: float = 1.0

    @classmethod
    def of(cls, bound: BoundModel, unit: Any = None, step: float | None = None) -> Self:
        if step is not None and unit is not None:
            raise ValueError("Give a step or a unit, not both.")
        if step is not None:
            return cls(f"units of which a step has {step:g}", step)
        if unit is None:
            return cls(own_unit(bound))
        if unit != "time":
            check_unit(unit)
        length = bound.unit_length(unit)
        assert isinstance(bound, BoundParts)
        return cls(f"units of {bound.reader.time}" if unit == "time" else _named(unit), length)


def _named(unit: Any) -> str:
    return unit if isinstance(unit, str) and unit.isalpha() else f"units of {unit}"


def own_unit(bound: BoundModel) -> str:
    """Such as "steps", "steps of 30 minutes", "hours" where a step is one hour, "years" or "units of t"."""
    if not isinstance(bound, BoundParts):
        return "units of time" if isinstance(bound, BoundPymcModel) and "times" in bound.fitted.inputs else "steps"
    reader, grid = bound.reader, bound.reader.grid
    if not reader.regular:
        return f"units of {reader.time}" if reader.clocks.unit is None else _named(reader.clocks.unit)
    if grid is None or grid.scale == "number":
        return "steps" if grid is None or grid.size == 1 else f"steps of {grid.size:g} in {reader.time}"
    lengths = {name: round(grid.length(name), 9) for name in _NAMES}
    name = next((name for name, length in lengths.items() if length >= 1 and length.is_integer()), _NAMES[-1])
    return name if lengths[name] == 1 else f"steps of {lengths[name]:g} {name}"

"""How an object that prints as plain text shows in a notebook, and what a result says of its covariates."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

HELD, ADVANCING, AVERAGED, STARTING = "held", "advancing", "averaged_over", "start"


def listed(names: Sequence[Any]) -> str:
    """As in "a, b and c"."""
    words = list(map(str, names))
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def note(attrs: Mapping[Any, Any]) -> str:
    """Whom a result describes and what it holds fixed, from its attributes, as sentences."""
    openings = {AVERAGED: "Averaged over", STARTING: "Starting from", ADVANCING: "Advancing:", HELD: "Held fixed:"}
    return " ".join(f"{opening} {attrs[key]}." for key, opening in openings.items() if key in attrs)


class Preformatted:
    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def labels_along(result: Any, dim: Any) -> dict[str, Any]:
    """The labels of a result's dimension, under the name of the column they came from. `at` may have several."""
    stated = {name[3:]: c.values for name, c in result.coords.items() if dim == "at" and str(name).startswith("at_")}
    return stated or {str(result[dim].attrs.get("long_name", dim)): result[dim].values}

"""What all figures share: the colours of the states, and safe text."""

from itertools import cycle, islice

# Okabe and Ito's palette, its faint yellow last, then colours from Paul Tol's muted scheme.
_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442"),
    *("#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#117733", "#DDCC77", "#CC6677"),
)


def state_colours(n_states: int) -> list[str]:
    """A colour-blind-safe colour for each state. They repeat after sixteen."""
    return list(islice(cycle(_COLOURS), n_states))


def literal(text: object) -> str:
    """A user's text, escaped so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")

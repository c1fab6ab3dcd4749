"""How far the series of a matrix exponential reaches, and where it may stop."""

import math
from itertools import count

import numpy as np

from bayes_hmm._backend.linking import inlined

MAX_HALVINGS = 60
"""A step is NaN if its gap times the fastest rate is above 2 to this power."""
LONGEST = 32
"""The largest product of a rate and a gap that a series covers."""
_ORDERS = np.array(
    [next(n for n in count(1) if (k / 8) ** n / math.factorial(n) < 1e-17) for k in range(1, 8 * LONGEST + 2)]
)


@inlined
def last_term(n_states: int, x: float) -> int:
    """The last term that counts when r t = x. A path may need K - 1 jumps besides its detours."""
    return n_states - 2 + _ORDERS[int(8 * x)]

"""Array type aliases and dimension names, defined once for the whole package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Array = NDArray[Any]
type Seed = int | np.random.Generator | None

CHAIN, DRAW = "chain", "draw"
STATE, FROM_STATE, TO_STATE = "state", "from_state", "to_state"
OBS, SEQUENCE, MODE = "obs", "sequence", "mode"
ENTRIES = "states_of_entries"
"""An attribute of a coordinate that runs over parameters' entries, which relabelling must permute too."""
STATE_DIMS = (STATE, FROM_STATE, TO_STATE)

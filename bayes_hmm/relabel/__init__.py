"""Undoing label switching on plain arrays, within the permutations that are symmetries of the posterior.

Permutations are integers (draw, state): ``permutations[d, k]`` is the original label that becomes ``k``.
"""

from bayes_hmm.relabel.kl import stephens
from bayes_hmm.relabel.permutations import compose, invert, permute, permute_array, permute_labels
from bayes_hmm.relabel.search import find_symmetry
from bayes_hmm.relabel.symmetry import Symmetry
from bayes_hmm.relabel.targets import align, counterparts

__all__ = [
    "Symmetry",
    "align",
    "compose",
    "counterparts",
    "find_symmetry",
    "invert",
    "permute",
    "permute_array",
    "permute_labels",
    "stephens",
]

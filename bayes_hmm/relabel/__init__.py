"""Undoing label switching on plain arrays, within the permutations that are symmetries of the posterior.

Permutations are integers (draw, state): ``permutations[d, k]`` is the original label that becomes ``k``.
"""

from bayes_hmm.relabel.kl import align, stephens
from bayes_hmm.relabel.permutations import compose, invert, permute, permute_array, permute_labels
from bayes_hmm.relabel.search import find_symmetry
from bayes_hmm.relabel.symmetry import Symmetry

__all__ = [
    "Symmetry",
    "align",
    "compose",
    "find_symmetry",
    "invert",
    "permute",
    "permute_array",
    "permute_labels",
    "stephens",
]

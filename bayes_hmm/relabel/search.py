"""Finding which permutations of the states are symmetries of a posterior."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from bayes_hmm.arguments import Rule, array_of, checked
from bayes_hmm.arrays import Bools, Ints
from bayes_hmm.relabel.symmetry import Permutation, Symmetry, generated

MAX_STEPS = 20_000  # partial permutations visited
MAX_REFUSALS = 100  # automorphisms of the pattern that `holds` may turn down
MAX_COSETS = 720


@checked(holds=Rule("a function of a permutation", callable), pattern=array_of("a square matrix of booleans", "biuf"))
def find_symmetry(holds: Callable[[Ints], bool], pattern: ArrayLike) -> Symmetry:
    """Find which permutations of the states leave a posterior unchanged.

    Parameters
    ----------
    holds : function
        Tells whether a permutation (state) leaves the log posterior unchanged. It is never asked about one that breaks
        the pattern, or that follows from its earlier answers.
    pattern : booleans (state, state)
        True where a move is possible.

    Returns
    -------
    Symmetry
        The group of permutations that keep `pattern` and pass `holds`.

    Notes
    -----
    Symmetries that are no product of valid swaps, such as the rotations of a cycle, are sought only when some move is
    impossible, and that search is capped. The result may thus be a subgroup of the true one, which is safe: each of its
    members is a symmetry.
    """
    moves = np.asarray(pattern, dtype=bool)
    if moves.ndim != 2 or moves.shape[0] != moves.shape[1] or moves.size == 0:
        raise ValueError(f"The pattern of moves must be a square matrix, not of shape {moves.shape}.")
    classes = _classes(holds, moves)
    if (moves | np.eye(len(moves), dtype=bool)).all():
        return Symmetry(classes)
    return Symmetry(classes, list(_cosets(holds, moves, classes)))


def _classes(holds: Callable[[Ints], bool], pattern: Bools) -> list[list[int]]:
    """Being swappable is an equivalence, so each state is tried against one member of each class."""
    states = np.arange(len(pattern))

    def valid(permutation: Ints) -> bool:
        return np.array_equal(pattern[np.ix_(permutation, permutation)], pattern) and holds(permutation)

    def swap(a: int, b: int) -> Ints:
        permutation = states.copy()
        permutation[[a, b]] = b, a
        return permutation

    classes = [[0]]
    for state in range(1, len(states)):
        # One swap of neighbours and one rotation generate everything: the usual case takes two calls.
        if classes == [[0, 1]] and len(states) > 3 and valid(np.roll(states, 1)):
            return [states.tolist()]
        home = next((members for members in classes if valid(swap(members[0], state))), None)
        if home is None:
            classes.append([state])
        else:
            home.append(state)
    return classes


def _cosets(holds: Callable[[Ints], bool], pattern: Bools, classes: list[list[int]]) -> set[Permutation]:
    group = {tuple(range(len(pattern)))}
    refused: list[Permutation] = []
    for candidate in _automorphisms(pattern, classes):
        inverse = np.argsort(candidate)
        if candidate in group or any(tuple(inverse[list(other)].tolist()) in group for other in refused):
            continue
        larger = generated([*group, candidate], MAX_COSETS)
        if larger is not None and holds(np.array(candidate)):
            group = larger
            continue
        refused.append(candidate)
        if len(refused) == MAX_REFUSALS:
            break
    return group


def _automorphisms(pattern: Bools, classes: list[list[int]]) -> Iterator[Permutation]:
    """The permutations that keep the pattern and carry classes onto classes in order, by backtracking."""
    labels = [state for members in classes for state in members]
    signature = np.column_stack([pattern.sum(axis=0), pattern.sum(axis=1)])
    stack: list[list[int]] = [[]]  # the originals chosen for the first labels
    class_starting_at = {labels.index(members[0]): members for members in classes}
    for _ in range(MAX_STEPS):
        if not stack:
            return
        chosen = stack.pop()
        if len(chosen) == len(labels):
            yield tuple(original for _, original in sorted(zip(labels, chosen, strict=True)))
            continue
        members = class_starting_at[len(chosen)]
        placed = labels[: len(chosen) + len(members)]
        wanted = pattern[np.ix_(placed, placed)]
        for image in reversed(classes):
            if image[0] not in chosen and np.array_equal(signature[image], signature[members]):
                extended = chosen + image
                if np.array_equal(pattern[np.ix_(extended, extended)], wanted):
                    stack.append(extended)

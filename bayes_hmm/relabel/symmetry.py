"""The group of relabellings that leave a posterior unchanged, held without listing its members."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from bayes_hmm.arguments import COUNT, Rule, array_of, checked, instance, is_count, is_list, list_of
from bayes_hmm.arrays import Floats, Ints
from bayes_hmm.relabel.permutations import PERMUTATIONS, as_permutations

type Permutation = tuple[int, ...]

_LISTS = list_of(
    "lists of the states' numbers", lambda states: is_list(states) and all(is_count(k, 0) for k in states), least=0
)


@dataclass(frozen=True)
class Symmetry:
    """The permutations of the states that a relabelling may use. They form a group.

    `Fit.symmetry` gives that of a fit, and `Symmetry.full(n)` allows every permutation.

    Parameters
    ----------
    classes : list of lists of int
        Each state, by its number from 0, in exactly one class. Those in one class are freely interchangeable.
    cosets : list of permutations, optional
        The further symmetries, which carry whole classes onto one another: one permutation for each way of doing so.
        They are stored with the identity first. A cycle of states has classes of one, and its rotations here.

    Notes
    -----
    Both take plain lists, so `Symmetry(**json.loads(text))` undoes `json.dumps(asdict(symmetry))`.
    """

    classes: Sequence[Sequence[int]]
    cosets: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        _LISTS.check("classes", self.classes)
        _LISTS.check("cosets", self.cosets)
        classes = tuple(sorted(tuple(sorted(map(int, members))) for members in self.classes))
        states = sorted(state for members in classes for state in members)
        if not classes or not all(classes) or states != list(range(len(states))):
            raise ValueError(f"Classes must hold each state 0, 1, ... exactly once, not {self.classes}.")
        object.__setattr__(self, "classes", classes)
        cosets = {tuple(states), *(self._coset_of(coset) for coset in self.cosets)}
        group = generated(cosets, limit=len(cosets))
        if group is None or any(tuple(c[k] for k in m) not in classes for c in cosets for m in classes):
            raise ValueError("Cosets must carry classes onto classes and be closed under composition.")
        object.__setattr__(self, "cosets", tuple(sorted(group)))

    @classmethod
    @checked(n_states=COUNT)
    def full(cls, n_states: int) -> Self:
        """Allow every permutation.

        Parameters
        ----------
        n_states : int
            The number of states.

        Returns
        -------
        Symmetry
            The group in which all states are interchangeable.
        """
        return cls([range(n_states)])

    @classmethod
    @checked(n_states=COUNT)
    def none(cls, n_states: int) -> Self:
        """Allow no relabelling.

        Parameters
        ----------
        n_states : int
            The number of states.

        Returns
        -------
        Symmetry
            The group that holds the identity alone.
        """
        return cls([[state] for state in range(n_states)])

    @property
    def n_states(self) -> int:
        """The number of states."""
        return sum(map(len, self.classes))

    @property
    def size(self) -> int:
        """The number of permutations in the group."""
        return len(self.cosets) * math.prod(math.factorial(len(members)) for members in self.classes)

    @property
    def is_trivial(self) -> bool:
        """Whether the identity is the only member, so that no state can be relabelled."""
        return self.size == 1

    @checked(permutation=PERMUTATIONS)
    def contains(self, permutation: ArrayLike) -> bool:
        """Tell whether a permutation may be used.

        Parameters
        ----------
        permutation : integers (state)
            Entry k is the original label that becomes k.

        Returns
        -------
        bool
            Whether it is a member of the group.
        """
        return self._coset_of(permutation) in self.cosets

    @checked(rng=instance("a NumPy Generator", np.random.Generator), n=COUNT)
    def random(self, rng: np.random.Generator, n: int) -> Ints:
        """Draw members of the group, each with the same probability.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of randomness.
        n : int
            How many to draw.

        Returns
        -------
        numpy.ndarray
            Integers (n, state).
        """
        permutations = np.array(self.cosets)[rng.integers(len(self.cosets), size=n)]
        for members in map(list, self.classes):
            permutations[:, members] = rng.permuted(permutations[:, members], axis=1)
        return permutations

    @checked(cost=array_of("numbers (draw, state, state)"))
    def best(self, cost: ArrayLike) -> Ints:
        """Find the cheapest member of the group for each draw.

        Parameters
        ----------
        cost : array (draw, state, state)
            `cost[d, k, j]` is the price in draw d of giving label k to the original j.

        Returns
        -------
        numpy.ndarray
            Integers (draw, state). A draw gets the identity if that is as cheap as any.
        """
        cost = np.asarray(cost, dtype=np.float64)
        n_states = self.n_states
        if cost.shape[1:] != (n_states, n_states):
            raise ValueError(f"Costs must have shape (draw, {n_states}, {n_states}), not {cost.shape}.")
        if not np.isfinite(cost).all():
            raise ValueError("Costs must be finite; these hold NaN or an infinity.")
        best = np.tile(np.arange(n_states), (len(cost), 1))
        lowest = total_cost(cost, best)
        candidate = np.empty_like(best)
        solved: dict[tuple[Sequence[int], Permutation], Ints] = {}
        for coset in self.cosets:
            for members in self.classes:
                originals = tuple(coset[k] for k in members)
                if (members, originals) not in solved:
                    solved[members, originals] = _assign(cost, np.array(members), np.array(originals))
                candidate[:, members] = solved[members, originals]
            price = total_cost(cost, candidate)
            cheaper = price < lowest
            best[cheaper], lowest[cheaper] = candidate[cheaper], price[cheaper]
        return best

    @checked(keys=array_of("numbers (state,) or (draw, state)", "biuf"))
    def ordering(self, keys: ArrayLike) -> Ints:
        """Find the member of the group that sorts the states, as far as the group allows.

        Parameters
        ----------
        keys : array (state) or (draw, state)
            The numbers to sort by. NaN comes last, and ties keep their present order.

        Returns
        -------
        numpy.ndarray
            Integers in the shape of `keys`: the permutations that put them in the lexicographically smallest order.
        """
        keys = np.asarray(keys, dtype=np.float64)
        if keys.shape[-1:] != (self.n_states,):
            raise ValueError(f"Keys must have shape (..., {self.n_states}), not {keys.shape}.")
        ranks = np.unique(keys, return_inverse=True)[1].reshape(-1, self.n_states)
        draws = np.arange(len(ranks))
        best = np.tile(np.arange(self.n_states), (len(ranks), 1))
        candidate = np.empty_like(best)
        for coset in np.array(self.cosets):
            for members in map(list, self.classes):
                originals = coset[members]
                candidate[:, members] = originals[np.argsort(ranks[:, originals], axis=1, kind="stable")]
            change = np.take_along_axis(ranks, candidate, 1) - np.take_along_axis(ranks, best, 1)
            smaller = change[draws, (change != 0).argmax(axis=1)] < 0
            best[smaller] = candidate[smaller]
        return best.reshape(keys.shape)

    def _coset_of(self, permutation: ArrayLike) -> Permutation:
        """The permutation with each class's originals in ascending order, which names its coset."""
        permutation = as_permutations(permutation).copy()
        if permutation.shape != (self.n_states,):
            raise ValueError(f"Expected a permutation of {self.n_states} states, not {permutation.shape}.")
        for members in map(list, self.classes):
            permutation[members] = np.sort(permutation[members])
        return tuple(permutation.tolist())


SYMMETRY: Rule = instance("a Symmetry, such as fit.symmetry", Symmetry)


def symmetry_or_full(symmetry: Symmetry | None, n_states: int) -> Symmetry:
    """The given group, checked against the number of states; by default every permutation."""
    if symmetry is None:
        return Symmetry.full(n_states)
    SYMMETRY.check("symmetry", symmetry)
    if symmetry.n_states != n_states:
        raise ValueError(f"The symmetry is of {symmetry.n_states} states, but the draws have {n_states}.")
    return symmetry


def total_cost(cost: Floats, permutations: Ints) -> Floats:
    """Each draw's price (draw,) for its permutation."""
    return np.take_along_axis(cost, permutations[:, :, None], axis=2).sum(axis=(1, 2))


def generated(permutations: Iterable[Permutation], limit: int) -> set[Permutation] | None:
    """The group that the permutations generate, or None if it has more than ``limit`` members."""
    group: set[Permutation] = set()
    generators = []
    for permutation in permutations:
        if permutation in group:
            continue
        generators.append(permutation)
        group.add(permutation)
        frontier = set(group)
        while frontier:
            frontier = {tuple(a[k] for k in b) for a in frontier for b in generators} - group
            group |= frontier
            if len(group) > limit:
                return None
    return group


def _assign(cost: Floats, labels: Ints, originals: Ints) -> Ints:
    """The cheapest order (draw, label) in which to hand ``labels`` to ``originals``."""
    block = cost[:, labels[:, None], originals]
    # Where the labels' first choices all differ, as in most draws, they are the solution.
    choice = block.argmin(axis=2)
    for draw in np.flatnonzero((np.diff(np.sort(choice, axis=1), axis=1) == 0).any(axis=1)):
        choice[draw] = linear_sum_assignment(block[draw])[1]
    return originals[choice]

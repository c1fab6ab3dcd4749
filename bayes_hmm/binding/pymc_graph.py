"""A hidden-chain distribution in a user's own PyMC model, as a graph of its parameters and its data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, ancestors, clone_replace, graph_replace

from bayes_hmm._backend.compiled import evaluate
from bayes_hmm._backend.lowering import Tensor
from bayes_hmm._backend.pymc_internals import change_dist_size
from bayes_hmm.arrays import Array
from bayes_hmm.binding.base import Observed, Values
from bayes_hmm.binding.lags import MOST_STEPS

VALUE = "observed value"
_DESIGN = ("lengths", "times", "index", "exact", "recorded")


def on_natural_values(model: pm.Model, free: list[Tensor], outputs: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Inputs that stand for the `free` variables on their own scales, and a model's log densities as their graph."""
    natural = {rv: rv.type() for rv in free}
    unconstrained = {}
    for rv, value in natural.items():
        transform = model.rvs_to_transforms[rv]
        if transform is not None:  # an ordered variable, once permuted, has no unconstrained value
            value = graph_replace(transform.forward(value, *rv.owner.inputs), natural, strict=False)
        unconstrained[model.rvs_to_values[rv]] = value
    return list(natural.values()), graph_replace(outputs, unconstrained, strict=False)


def contents(model: pm.Model) -> dict[str, Array | None]:
    """The names that a model holds at this moment, with copies of its data."""
    return dict.fromkeys(model.named_vars) | {data.name: data.get_value() for data in model.data_vars}


class ChainGraph:
    """The chain's `arrays`, whose names are `fields`, and the emission's `components`, as functions of `inputs`.

    Those are the `free` variables and the `data`: the distribution's own arrays under their names, and whatever
    else has about a row each. `fitted` has the data's values, and `by_row` names those with exactly a row each.
    `contents` are the whole model's, which its owner may go on to change.
    """

    def __init__(self, model: pm.Model, rv: Tensor, n_states: int) -> None:
        self.chain_kind, self.contents = rv.owner.op.chain_kind, contents(model)
        self.fields = self.chain_kind.arrays._fields
        arrays, components = rv.owner.op.split(rv.owner.inputs)
        value = np.asarray(evaluate(model.rvs_to_values[rv]), dtype=float)
        upstream = set(ancestors([rv]))
        self.free = [free for free in model.free_RVs if free in upstream]
        self.data = {VALUE: pt.tensor(dtype="float64", shape=(None, *value.shape[1:]))}
        components = [change_dist_size(c, (self.data[VALUE].shape[0], n_states)) for c in components]

        design = {name: a for name, a in zip(self.fields, arrays, strict=True) if name in _DESIGN}
        design = {name: a for name, a in design.items() if set(self.free).isdisjoint(ancestors([a]))}
        blockers, leaves = [*self.free, *design.values()], {}
        for leaf in ancestors([*arrays, *components], blockers):
            if isinstance(leaf, SharedVariable) and leaf in model.data_vars:
                leaves[leaf.name] = leaf
            elif isinstance(leaf, Constant) and isinstance(leaf, pt.TensorVariable) and leaf not in blockers:
                n_rows = len(leaf.data) if leaf.ndim else 0
                if n_rows > n_states and abs(n_rows - len(value)) <= MOST_STEPS:
                    leaves[f"unnamed array {len(leaves)}"] = leaf
        named = design | leaves
        self.fitted = {name: np.array(evaluate(tensor)) for name, tensor in named.items()} | {VALUE: value}
        self.by_row = [name for name in named if self.fitted[name].shape[:1] == (len(value),) and name != "lengths"]
        self.complete_end = "edges" in self.fields and bool(evaluate(arrays.edges)[1])
        self.covariates = [name for name in named if name in (*leaves, "index")]
        self.of_dynamics, self.of_emission = (
            {name for name, tensor in named.items() if tensor in used}
            for used in (set(ancestors(arrays, blockers)), set(ancestors(components, blockers)))
        )

        for name, tensor in named.items():
            resizable = name in self.by_row or name == "lengths"
            self.data[name] = tensor.type.clone(shape=(None, *tensor.type.shape[1:]))() if resizable else tensor.type()
        values = {free: free.type() for free in self.free}
        replacements = values | {tensor: self.data[name] for name, tensor in named.items()}
        graph = clone_replace([*arrays, *components], replacements, rebuild_strict=False)
        self.inputs = [*values.values(), *self.data.values()]
        self.arrays, self.components = graph[: len(arrays)], graph[len(arrays) :]

    def arguments(self, draw: Values, observed: Observed) -> list[Array]:
        """The values of `inputs`."""
        values = [np.asarray(draw[free.name], dtype=free.dtype) for free in self.free]
        return [*values, *(observed.inputs[name] for name in self.data)]

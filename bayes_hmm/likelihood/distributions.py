"""Hidden chains as PyMC distributions, for use in one's own model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayes_hmm._backend.lowering import Tensor, in_double
from bayes_hmm._backend.pymc_internals import (
    RNGConsumerOp,
    change_dist_size,
    check_dist_not_registered,
    check_parameters,
    convert_shape,
    register_logp,
    register_resize,
    register_support_point,
    support_point,
)
from bayes_hmm.likelihood.continuous import kind_of, with_recorded
from bayes_hmm.likelihood.ctmc import continuous_arrays
from bayes_hmm.likelihood.graphs import ARRAY, integers
from bayes_hmm.likelihood.hmm import MARKOV, markov_arrays
from bayes_hmm.likelihood.hsmm import SEMI_MARKOV, semi_markov_arrays
from bayes_hmm.likelihood.kinds import ChainKind


class HiddenChainRV(pm.SymbolicRandomVariable):
    """Its inputs are an rng, the `chain_kind`'s arrays, and a component (rows, states, ...) for each stream.

    `single` says that no lengths were given, so that a value of any length is one sequence.
    """

    name = "hidden_chain"
    default_output = 1
    _print_name = ("HiddenChain", "\\operatorname{HiddenChain}")

    def __init__(self, *args: Any, chain_kind: ChainKind, single: bool, **kwargs: Any) -> None:
        self.chain_kind, self.single = chain_kind, single
        super().__init__(*args, **kwargs)

    def update(self, node: Any) -> dict[Tensor, Tensor]:
        return {node.inputs[0]: node.outputs[0]}

    def split(self, inputs: Sequence[Tensor]) -> tuple[Any, list[Tensor]]:
        """The chain's arrays, and the components."""
        end = 1 + len(self.chain_kind.arrays._fields)
        return self.chain_kind.arrays(*inputs[1:end]), list(inputs[end:])


def stream_values(components: Sequence[Tensor], value: Tensor) -> list[Tensor]:
    """Each stream's part of a value: one column, or as many as a multivariate component has."""
    if len(components) == 1 and value.ndim == components[0].ndim - 1:
        return [value]
    parts, at = [], 0
    for component in components:
        width = 1 if component.ndim == 2 else component.shape[-1]
        parts.append(value[:, at] if component.ndim == 2 else value[:, at : at + width])
        at += width
    return parts


def log_emissions(components: Sequence[Tensor], value: Tensor) -> Tensor:
    """log p(y_t | state) as (rows, states). NaN is summed out; a multivariate value must be whole or all NaN."""
    terms = []
    for component, y in zip(components, stream_values(components, value), strict=True):
        if y.dtype.startswith("float"):
            absent = pt.isnan(y) if y.ndim == 1 else pt.isnan(y).all(axis=1)
            stand_in = pt.where(absent.all(), 1.0, y[pt.argmin(absent)])  # keeps NaN out of the gradient
            y = pt.where(pt.shape_padright(absent, y.ndim - 1), stand_in, y)
            whole = (
                pt.eq(y, pt.floor(y))[:, None] if y.ndim == 1 and not component.dtype.startswith("float") else np.True_
            )
            term = pt.where(whole, pm.logp(component, y.astype(component.dtype)[:, None]), -np.inf)
            terms.append(pt.where(absent[:, None], 0.0, term))
        else:
            terms.append(pm.logp(component, y[:, None]))
    return pt.add(*terms) if len(terms) > 1 else terms[0]


def emitted(components: Sequence[Tensor], path: Tensor, as_columns: bool) -> Tensor:
    """Each row's value in its state."""
    chosen = [component[pt.arange(path.shape[0]), path] for component in components]
    if not as_columns:
        return chosen[0]
    return pt.concatenate([y[:, None] if y.ndim == 1 else y for y in chosen], axis=1)


@register_logp(HiddenChainRV)
@in_double
def _logp(op: HiddenChainRV, values: Sequence[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    [value], (arrays, components) = values, op.split(inputs)
    components = [change_dist_size(c, (value.shape[0], arrays.initial.shape[-1])) for c in components]
    if op.single:
        arrays = arrays._replace(lengths=value.shape[:1])
    return check_parameters(
        op.chain_kind.loglik(log_emissions(components, value), *arrays),
        arrays.initial >= 0,
        abs(arrays.initial.sum(axis=-1) - 1) < 1e-6,
        *op.chain_kind.valid(arrays.moves),
        msg="initial and each row of transition or jump are probabilities that sum to 1; a generator's rows sum to 0",
    )


@register_support_point(HiddenChainRV)
def _typical(op: HiddenChainRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    points = [support_point(component) for component in op.split(inputs)[1]]
    return emitted(points, pt.zeros(points[0].shape[:1], dtype="int64"), rv.ndim == 2)


@register_resize(HiddenChainRV)
def _resize(op: HiddenChainRV, dist: Tensor, new_size: Any, expand: bool) -> Tensor:
    if len(tuple(new_size)):
        raise NotImplementedError("A hidden chain has no batch dimensions: concatenate sequences and pass lengths.")
    if not op.single and op.split(dist.owner.inputs)[0].lengths.type.shape != (1,):
        # pm.Mixture comes this way. It would draw one class for all sequences, but score a class for each.
        raise NotImplementedError(
            "pm.Mixture cannot take a hidden chain of several sequences. Make one mixture for each sequence. Or stack "
            "each class's result of bh.likelihood.hmm_loglik, ctmc_loglik or hsmm_loglik, add the log weights, and "
            "pass the logsumexp over classes to pm.Potential."
        )
    return dist


def _with_nan(observed: Any) -> np.ndarray:
    """Observations as floats, with NaN for whatever is missing or masked."""
    if isinstance(observed, pd.Series | pd.DataFrame):
        observed = observed.to_numpy(dtype=float, na_value=np.nan)
    values = np.ma.filled(np.ma.asarray(observed, dtype=float), np.nan)
    if np.isinf(values).any():
        raise ValueError(
            f"observed is infinite at row {np.argwhere(np.isinf(values))[0, 0]}. Use NaN if it is missing."
        )
    return values  # type: ignore[no-any-return]


class _ChainDistribution(pm.Distribution):
    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:
        if isinstance(observed, list | tuple) and len(observed) and np.ndim(observed[0]):
            streams: Any = next((a for a in (*args, kwargs.get("emission")) if _are_dists(a)), ())
            observed = np.column_stack(observed) if len(observed) == len(streams) else observed
        if isinstance(observed, pt.TensorVariable):
            kwargs["floats"] = observed.dtype.startswith("float")  # PyMC would truncate them to a count's type
        elif observed is not None:
            values = _with_nan(observed)
            observed, kwargs["floats"] = pt.as_tensor(values), not np.all(values % 1 == 0)  # arrays' NaN are imputed
        if observed is not None:
            kwargs.setdefault("shape", tuple(observed.shape))
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    @in_double
    def _rv(
        cls,
        kind: ChainKind,
        arrays: Callable[[Tensor], list[Tensor]],
        emission: Any,
        lengths: Any,
        shape: Any = None,
        floats: bool = False,
    ) -> Tensor:
        components = list(emission) if isinstance(emission, list | tuple) else [emission]
        if not _are_dists(components):
            raise TypeError("emission must be a PyMC .dist() whose last axis is the state, or a list of them.")
        for component in components:
            check_dist_not_registered(component)
            if component.ndim - component.owner.op.ndim_supp > 2 or component.owner.op.ndim_supp > 1:
                raise ValueError("An emission's parameters must have shape (states,) or (rows, states).")
        shape = convert_shape(shape)
        by_row = [c for c in components if c.ndim - c.owner.op.ndim_supp == 2 and c.type.shape[0] != 1]
        if lengths is not None:
            n_rows = integers(lengths, "lengths").sum()
        else:
            n_rows = shape[0] if shape else by_row[0].shape[0] if by_row else _UNKNOWN_LENGTH
        fields = [array.copy() for array in arrays(n_rows)]  # an op's inputs must be distinct
        components = [change_dist_size(c, (n_rows, fields[0].shape[-1])) for c in components]
        rng = pt.random.shared_rng(seed=None)
        inner = [x.type() for x in (rng, *fields, *components)]
        next_rng, path = kind.draw_path(*inner[: 1 + len(fields)])
        as_columns = len(components) > 1 or components[0].ndim == 3 or (shape is not None and len(shape) == 2)
        value = emitted(inner[1 + len(fields) :], path, as_columns)
        outputs = [next_rng, value.astype("float64") if floats else value]
        op = HiddenChainRV(inner, outputs, chain_kind=kind, single=lengths is None, ndim_supp=value.ndim)
        return op(rng, *fields, *components)


_UNKNOWN_LENGTH = pt.lscalar("the number of rows, which shape= or lengths= gives")


def _are_dists(items: Any) -> bool:
    return (
        isinstance(items, list | tuple)
        and len(items) > 0
        and all(isinstance(getattr(getattr(item, "owner", None), "op", None), RNGConsumerOp) for item in items)
    )


class HiddenMarkov(_ChainDistribution):
    """Sequences from a hidden Markov model, as a distribution for your own PyMC model.

    The states are summed out, and the log-density has one term for each sequence. `from_pymc` shows an example, and
    `bh.likelihood.hmm_loglik` is the same likelihood as a plain function.

    Parameters
    ----------
    name : str
        The name of the variable in the PyMC model.
    *args
        `initial`, `transition` and `emission`, which are described below.
    observed : array, data frame or pm.Data, optional
        The N observations. NaN marks a missing one, which is summed out.
    **kwargs
        The parameters below by name, and PyMC's own options, such as `dims` and `shape`.

    Other Parameters
    ----------------
    initial : (K,) or (S, K)
        The distribution of the state at a sequence's first row, for K states and S sequences.
    transition : (K, K) or (M, K, K)
        Rows are the state that is left. In a stack, row t's entry governs the move from t to t + 1.
    emission : PyMC .dist() or list of them
        The distribution of an observation, with parameters of shape (K,) or (N, K) for N rows. A list means columns
        that are independent given the state, and `observed` then has a column for each.
    lengths : (S,) integers, optional
        The lengths of the sequences, which are laid end to end and sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in a stack of M matrices. By default a stack has one entry for each row.
    """

    @classmethod
    def dist(
        cls,
        initial: Any,
        transition: Any,
        emission: Any,
        *,
        lengths: Any = None,
        index: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        """Make the distribution without adding it to a model, as any PyMC `.dist()` does.

        Parameters
        ----------
        initial : (K,) or (S, K)
            The distribution of the state at a sequence's first row, for K states and S sequences.
        transition : (K, K) or (M, K, K)
            Rows are the state that is left. In a stack, row t's entry governs the move from t to t + 1.
        emission : PyMC .dist() or list of them
            The distribution of an observation, with parameters of shape (K,) or (N, K) for N rows. A list means columns
            that are independent given the state, and `observed` then has a column for each.
        lengths : (S,) integers, optional
            The lengths of the sequences, which are laid end to end and sum to N. By default there is one sequence.
        index : (N,) integers, optional
            Each row's entry in a stack of M matrices. By default a stack has one entry for each row.
        **kwargs
            `shape`, which gives the number of rows if nothing else does.

        Returns
        -------
        tensor
            The random variable, with one entry or one row of columns for each of the N rows.
        """
        return cls._rv(
            MARKOV, lambda n: markov_arrays(n, initial, transition, lengths, index), emission, lengths, **kwargs
        )


class ContinuousHiddenMarkov(_ChainDistribution):
    """Sequences from a hidden Markov model in continuous time, as a distribution for your own PyMC model.

    The states are summed out, and the log-density has one term for each sequence. `bh.likelihood.ctmc_loglik` is the
    same likelihood as a plain function.

    Parameters
    ----------
    name : str
        The name of the variable in the PyMC model.
    *args
        `initial`, `generator`, `times` and `emission`, which are described below.
    observed : array, data frame or pm.Data, optional
        The N observations. NaN marks a missing one, which is summed out.
    **kwargs
        The parameters below by name, and PyMC's own options, such as `dims` and `shape`.

    Other Parameters
    ----------------
    initial : (K,) or (S, K)
        The distribution of the state at a sequence's first row, for K states and S sequences.
    generator : (K, K) or (M, K, K)
        The rates. Rows are the state that is left, and sum to 0. In a stack, row t's entry holds from t to t + 1.
    times : (N,)
        Each row's time, which never decreases within a sequence.
    emission : PyMC .dist() or list of them
        The distribution of an observation, with parameters of shape (K,) or (N, K) for N rows. A list means columns
        that are independent given the state, and `observed` then has a column for each.
    lengths : (S,) integers, optional
        The lengths of the sequences, which are laid end to end and sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in a stack of M matrices. By default a stack has one entry for each row.
    exact : (N,) booleans, optional
        True where a row's time is the moment at which its state was entered. Random draws are made at the given times,
        so they are refused if any row is exact.
    recorded : (K,) or (N, K) booleans, optional
        The states that were not entered unseen in the gap that ends at a row, because that would have been recorded.
        Where the whole path is known, all states are. Random draws are refused if any is.
    """

    @classmethod
    def dist(
        cls,
        initial: Any,
        generator: Any,
        times: Any,
        emission: Any,
        *,
        lengths: Any = None,
        index: Any = None,
        exact: Any = None,
        recorded: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        """Make the distribution without adding it to a model, as any PyMC `.dist()` does.

        Parameters
        ----------
        initial : (K,) or (S, K)
            The distribution of the state at a sequence's first row, for K states and S sequences.
        generator : (K, K) or (M, K, K)
            The rates. Rows are the state that is left, and sum to 0. In a stack, row t's entry holds from t to t + 1.
        times : (N,)
            Each row's time, which never decreases within a sequence.
        emission : PyMC .dist() or list of them
            The distribution of an observation, with parameters of shape (K,) or (N, K) for N rows. A list means columns
            that are independent given the state, and `observed` then has a column for each.
        lengths : (S,) integers, optional
            The lengths of the sequences, which are laid end to end and sum to N. By default there is one sequence.
        index : (N,) integers, optional
            Each row's entry in a stack of M matrices. By default a stack has one entry for each row.
        exact : (N,) booleans, optional
            True where a row's time is the moment at which its state was entered. Random draws are made at the given
            times, so they are refused if any row is exact.
        recorded : (K,) or (N, K) booleans, optional
            The states that were not entered unseen in the gap that ends at a row, because that would have been
            recorded. Where the whole path is known, all states are. Random draws are refused if any is.
        **kwargs
            `shape`, which by default is that of `times`.

        Returns
        -------
        tensor
            The random variable, with one entry or one row of columns for each of the N rows.
        """

        def arrays(n_rows: Tensor) -> list[Tensor]:
            arrays = continuous_arrays(n_rows, initial, generator, times, lengths, index, exact)
            return with_recorded(arrays, recorded)  # type: ignore[no-any-return]

        ARRAY.check("times", times)
        kwargs["shape"] = kwargs.get("shape") or (pt.as_tensor(times).shape[0],)
        return cls._rv(kind_of(recorded), arrays, emission, lengths, **kwargs)


class HiddenSemiMarkov(_ChainDistribution):
    """Sequences from a hidden semi-Markov model, as a distribution for your own PyMC model.

    The states are summed out, and the log-density has one term for each sequence. `bh.likelihood.hsmm_loglik` is the
    same likelihood as a plain function.

    Parameters
    ----------
    name : str
        The name of the variable in the PyMC model.
    *args
        `initial`, `jump`, `logit_hazard` and `emission`, which are described below.
    observed : array, data frame or pm.Data, optional
        The N observations. NaN marks a missing one, which is summed out.
    **kwargs
        The parameters below by name, and PyMC's own options, such as `dims` and `shape`.

    Other Parameters
    ----------------
    initial : (K,) or (S, K)
        The distribution of the state at a sequence's first row, for K states and S sequences.
    jump : (K, K) or (M, K, K)
        Where an episode goes when it ends. Rows are the state that is left, and the diagonal is zero.
    logit_hazard : (K, D) or (M, K, D)
        The logit of the chance that an episode ends after d = 1, ..., D steps, if it lasts that long. The last column
        holds for all longer episodes. `bh.likelihood.hazards` makes this table from a dwell distribution.
    emission : PyMC .dist() or list of them
        The distribution of an observation, with parameters of shape (K,) or (N, K) for N rows. A list means columns
        that are independent given the state, and `observed` then has a column for each.
    lengths : (S,) integers, optional
        The lengths of the sequences, which are laid end to end and sum to N. By default there is one sequence.
    index : (N,) integers, optional
        Each row's entry in a stack of M matrices. By default a stack has one entry for each row.
    start : "equilibrium", "entry", (K, D) or (S, K, D), default "equilibrium"
        The distribution of the time since entry at the first row, given the state: that at a random moment, 1, or your
        own.
    end : "censored" or "complete", default "censored"
        Whether the last episode may go on, or ends with the sequence.
    ages : (K,) integers, optional
        State k uses only its first `ages[k]` columns of `logit_hazard`, the last of them as its tail.
    """

    @classmethod
    def dist(
        cls,
        initial: Any,
        jump: Any,
        logit_hazard: Any,
        emission: Any,
        *,
        lengths: Any = None,
        index: Any = None,
        start: Any = "equilibrium",
        end: str = "censored",
        ages: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        """Make the distribution without adding it to a model, as any PyMC `.dist()` does.

        Parameters
        ----------
        initial : (K,) or (S, K)
            The distribution of the state at a sequence's first row, for K states and S sequences.
        jump : (K, K) or (M, K, K)
            Where an episode goes when it ends. Rows are the state that is left, and the diagonal is zero.
        logit_hazard : (K, D) or (M, K, D)
            The logit of the chance that an episode ends after d = 1, ..., D steps, if it lasts that long. The last
            column holds for all longer episodes. `bh.likelihood.hazards` makes this table from a dwell distribution.
        emission : PyMC .dist() or list of them
            The distribution of an observation, with parameters of shape (K,) or (N, K) for N rows. A list means columns
            that are independent given the state, and `observed` then has a column for each.
        lengths : (S,) integers, optional
            The lengths of the sequences, which are laid end to end and sum to N. By default there is one sequence.
        index : (N,) integers, optional
            Each row's entry in a stack of M matrices. By default a stack has one entry for each row.
        start : "equilibrium", "entry", (K, D) or (S, K, D), default "equilibrium"
            The distribution of the time since entry at the first row, given the state: that at a random moment, 1, or
            your own.
        end : "censored" or "complete", default "censored"
            Whether the last episode may go on, or ends with the sequence.
        ages : (K,) integers, optional
            State k uses only its first `ages[k]` columns of `logit_hazard`, the last of them as its tail.
        **kwargs
            `shape`, which gives the number of rows if nothing else does.

        Returns
        -------
        tensor
            The random variable, with one entry or one row of columns for each of the N rows.
        """

        def arrays(n_rows: Tensor) -> list[Tensor]:
            return semi_markov_arrays(n_rows, initial, jump, logit_hazard, lengths, index, start, end, ages)

        return cls._rv(SEMI_MARKOV, arrays, emission, lengths, **kwargs)

"""The log probability of an ordered category, where P(Y <= k) = expit(cutpoints[k] - mu)."""

from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_type, grad

from bayes_hmm._backend.lowering import Lowered, Tensor
from bayes_hmm.kernels import cumulative_logit
from bayes_hmm.kernels.cumulative_logit import FAR


def _graph(mu: Tensor, cutpoints: Tensor, codes: Tensor) -> Tensor:
    edges, k = pt.concatenate([[-FAR], cutpoints, [FAR]]), codes.astype("int64")
    return pt.log1mexp(edges[:-1] - edges[1:])[k] - pt.softplus(edges[k] - mu) - pt.softplus(mu - edges[k + 1])


class _Slopes(Lowered):
    routine = staticmethod(cumulative_logit.slopes)
    gufunc_signature = "(n),(c),(n),(n)->(n),(c)"

    def build_inner_graph(self, mu: Tensor, cutpoints: Tensor, codes: Tensor, cotangent: Tensor) -> list[Tensor]:
        return grad(None, [mu, cutpoints], known_grads={_graph(mu, cutpoints, codes): cotangent})  # type: ignore[return-value]


class _LogProbabilities(Lowered):
    routine = staticmethod(cumulative_logit.log_probabilities)
    gufunc_signature = "(n),(c),(n)->(n)"

    def build_inner_graph(self, mu: Tensor, cutpoints: Tensor, codes: Tensor) -> list[Tensor]:
        return [_graph(mu, cutpoints, codes)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [*_Slopes.apply(*inputs, cotangents[0]), disconnected_type()]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [True], [False]]


def log_probability(codes: Tensor, mu: Tensor, cutpoints: Tensor) -> Tensor:
    """`codes` count the categories from 0 and broadcast against `mu`. The rising `cutpoints` are one vector."""
    mu, codes = pt.broadcast_arrays(mu, codes.astype("float64"))
    flat = _LogProbabilities.apply(mu.ravel(), cutpoints, codes.ravel())
    return pt.specify_shape(flat.reshape(mu.shape), mu.type.shape)

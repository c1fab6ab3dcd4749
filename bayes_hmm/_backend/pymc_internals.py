"""What the package needs of PyMC, and of PyTensor's random ops, beyond their top-level names."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import _support_point, support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size, convert_shape
from pymc.distributions.transforms import _default_transform
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pymc.logprob.utils import ParameterValueError
from pymc.util import check_dist_not_registered
from pytensor.compile.ops import FromFunctionOp
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp

from bayes_hmm._backend.compiled import evaluate
from bayes_hmm._backend.lowering import Tensor
from bayes_hmm.arrays import Array

register_logp, register_support_point, register_resize = (
    generic.register for generic in (_logprob, _support_point, _change_dist_size)
)


def support(dist: Tensor) -> tuple[Any, ...]:
    """The range of a distribution, read from the transform that PyMC would sample it with."""
    transform = _default_transform(dist.owner.op, dist)
    name = getattr(transform, "name", None)
    if name == "interval":
        ends = zip(transform.args_fn(*dist.owner.inputs), (-np.inf, np.inf), strict=True)
        return tuple(limit if end is None else evaluate(pt.as_tensor(end)).astype(float) for end, limit in ends)
    return {"log": (0.0, np.inf), "logodds": (0.0, 1.0)}.get(name or "", (-np.inf, np.inf))


def has_default_transform(model: pm.Model, rv: Tensor) -> bool:
    """Whether a variable is sampled over its whole range, as PyMC would do it by itself."""
    own, default = model.rvs_to_transforms[rv], _default_transform(rv.owner.op, rv)
    same_ends = getattr(getattr(own, "args_fn", None), "__code__", None) is getattr(
        getattr(default, "args_fn", None), "__code__", None
    )
    return own is None or (type(own) is type(default) and same_ends)


def register_data(model: pm.Model, name: str, value: Array) -> Tensor:
    """As `pm.Data`, which would narrow integers and refuse NaN."""
    model.register_data_var(shared := pt.sharedvar.tensor_constructor(value, name=name))
    return shared

"""The hidden Markov model in discrete time."""

from dataclasses import dataclass

from bayes_hmm.arguments import checked_init
from bayes_hmm.dynamics.markov import MarkovDynamics
from bayes_hmm.model import DiscreteTimeModel
from bayes_hmm.parameters.predictors import BindingContext


@checked_init
@dataclass(frozen=True, repr=False, eq=False)
class HMM(DiscreteTimeModel):
    """A hidden Markov model: a `transition` matrix moves the state at every step, so dwell times are geometric.

    It takes the options of `Model`, and `step`. Staying in a state is always allowed.

    Examples
    --------
    >>> fit = bh.HMM(3, {"count": bh.Poisson()}).fit(df, random_seed=1)
    """

    def _dynamics(self, context: BindingContext) -> MarkovDynamics:
        return MarkovDynamics(context, self._allowed(), self.initial, self.transitions)

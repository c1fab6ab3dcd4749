"""The hidden Markov model in discrete time."""

from dataclasses import dataclass

from bayes_hmm.arguments import checked_init
from bayes_hmm.dynamics.markov import MarkovDynamics
from bayes_hmm.model import DiscreteTimeModel
from bayes_hmm.parameters.predictors import BindingContext


@checked_init
@dataclass(frozen=True, repr=False, eq=False)
class HMM(DiscreteTimeModel):
    """A hidden Markov model, for observations at regular steps whose distribution depends on a hidden state.

    At every step the matrix `transition` picks the next state, so dwell times are geometric. The other parameters are
    `initial` and those of the emissions, which are named `<column>_<parameter>`. A model holds no data and never
    changes: `fit`, `fit_mle` and `fix` each return a `Fit`.

    Parameters
    ----------
    states : int or list of names
        The number of hidden states, or their names in order.
    emissions : dict, optional
        An emission family for each observed column, such as `{"count": bh.Poisson()}`. Columns are independent given
        the state. A model without emissions needs `known`.
    sequence : column name or list of them, optional
        Says which independent sequence a row belongs to, such as an animal or a patient. By default there is one.
        With a list, such as `["person", "day"]`, each combination is a sequence, with a label such as "ann, 3".
    time : column name, optional
        Each row's time. Rows are sorted by it, and a skipped step is a missing observation. By default rows are taken
        in the order given, one step apart.
    known : column name, optional
        Holds the state on the rows where it is known, and is empty on the others.
    codes : dict, optional
        Further values of the `known` column, each with the states that it stands for: `{"alive": ["well", "ill"]}`.
    allowed : list of pairs of states, optional
        The only moves (from, to) between different states. By default, all. Staying is always allowed.
    transitions : formula or dict of formulas, optional
        Covariates of the log odds of each move against staying, such as "~ wind". Row t's covariates act on the move
        from t to t + 1. A dict's key is a pair of states, or a tuple of pairs that share their coefficients. Each move
        keeps its own intercept.
    initial : "estimate", "stationary", probabilities or formula, default "estimate"
        The distribution of each sequence's first state. "stationary" is the long-run one. Probabilities are a list, or
        a dict or Series by state that may leave out those of 0.
    priors : dict, optional
        A PyMC `.dist()` or a `Prior` by parameter name, in the data's units: scalar, or with an entry for each state.
        `describe` lists the names and the default priors.
    order_by : str, optional
        The parameter that puts interchangeable states in order. A leading "-" makes the order falling. By default
        states rise with the location of the first emission.
    ordered : bool, default False
        Make that order a constraint, which holds in every draw. Otherwise it only names the states. It needs
        interchangeable states. If the parameter hardly differs between them, it mixes up their other parameters.
    exogenous : list of column names, optional
        Use it if a check wrongly says that one of these covariates was computed from the observations.
    clocks : list of column names, or dict, optional
        Covariates that advance with time, such as age: by 1 in a step, or in one unit of a numeric time column.
        A dict gives other rates, and a rate of 0 holds a covariate still. The column of a cyclic spline is a clock by
        itself, if it goes round steadily in the data.
    weights : column name, optional
        How many sequences each one stands for. Its log-likelihood is multiplied by this number.
    step : number or length of time, optional
        The time from one row to the next, such as "30min". It needs `time`, from which it is read by default.

    Examples
    --------
    >>> import bayes_hmm as bh
    >>> model = bh.HMM(["calm", "active"], {"count": bh.Poisson()}, time="year")
    >>> fit = model.fit(bh.datasets.earthquakes(), random_seed=1, progressbar=False)
    >>> fit.smooth().idxmax("state").values[[0, 10]].tolist()  # the likeliest states in 1900 and 1910
    ['calm', 'active']
    """

    def _dynamics(self, context: BindingContext) -> MarkovDynamics:
        return MarkovDynamics(context, self._allowed(), self.initial, self.transitions)

"""The method of a `Fit` that compares groups."""

from typing import Any

import numpy as np
import xarray as xr

from bayes_hmm.arguments import LABELS, LENGTH_OF_TIME, POSITIVE_NUMBER, TIMES, Rule, checked, is_label, one_of
from bayes_hmm.arrays import FROM_STATE, STATE
from bayes_hmm.binding.parts import BoundParts
from bayes_hmm.display import STARTING
from bayes_hmm.fit.projecting import RULES, Projecting
from bayes_hmm.parameters.labelled import places
from bayes_hmm.results import projections
from bayes_hmm.results.contrasts import GROUPINGS, Contrast, contrast, with_total
from bayes_hmm.results.first_states import read_first_states

_OPTIONS = {
    **dict.fromkeys(("transition_probabilities", "time_in_states", "jump_counts"), ("times", "start")),
    "life_expectancy": ("start",),
    "first_passage": ("target", "times", "start"),
    "dwell_times": ("unit", "step"),
    "stationary": (),
}


class Contrasting(Projecting):
    @checked(
        quantity=one_of(*_OPTIONS), times=TIMES, target=LABELS, between=one_of(*GROUPINGS),
        reference=Rule("the label of one group", is_label), unit=LENGTH_OF_TIME, step=POSITIVE_NUMBER, **RULES,
    )  # fmt: skip
    def contrast(
        self, quantity: str, times: Any = None, *, target: Any = None, start: Any = None, at: Any = None,
        path: Any = None, over: Any = None, by: Any = None, between: str | None = None, reference: Any = None,
        unit: Any = None, step: float | None = None, ci_prob: float = 0.89, draws: int | None = None,
    ) -> Contrast:  # fmt: skip
        """Compare a result between groups: each group's value, and its difference and ratio against a reference.

        The groups are the values in `at`, the paths in `path` or the groups in `by`. Differences and ratios are taken
        within each draw, so their intervals allow for the uncertainty that the groups share.

        Parameters
        ----------
        quantity : str
            The method whose result to compare: "transition_probabilities", "time_in_states", "jump_counts",
            "life_expectancy", "first_passage", "dwell_times" (their means) or "stationary".
        times : number or list of numbers, optional
            Lengths of time from the start, for the first three. With them, "first_passage" is the chance of having
            reached the target, and without them it is the mean time.
        target : state or list of states, optional
            The states to reach, for "first_passage".
        start : state, dict or "population", optional
            Start from this state, from these shares by state, or from each one's own first state. That is the known
            one in `over`, or else follows the model's initial distribution. By default, from each state in turn.
        at : dict, Series or data frame, optional
            Values of the covariates of the dynamics. A clock starts at its value, and any other covariate is held
            there. Several values add a dimension `at`.
        path : data frame or dict of data frames, optional
            Covariates through time: a row for each step, or with the time column in a `CTHMM`. The last row holds on,
            and clocks keep running. A dict of paths adds a dimension `path`.
        over : data frame, optional
            People or animals to average over, with the covariates that `at` and `path` do not give. With the model's
            sequence column, each sequence counts once, by its first row. The model's weights are used.
        by : column name or list of column names, optional
            Columns of `over` whose groups are averaged separately, along a dimension `by`.
        between : "at", "path" or "by", optional
            Which groups to compare, if there are several kinds. They are compared within each of the others. By
            default, the first in this list.
        reference : label, optional
            The group with which the others are compared. By default, the first.
        unit : length of time, optional
            The unit of "dwell_times", such as "hours", or "time" for the unit of a numeric time column.
        step : float, optional
            The length of one step in your own unit, for "dwell_times" of data without a time column.
        ci_prob : float, default 0.89
            The probability within the equal-tailed interval.
        draws : int, optional
            Use at most this many draws, over all chains. By default, all.

        Returns
        -------
        Contrast
            A `table` of medians and intervals, and the `draws` behind it. It prints what is held fixed, and the unit.

        Examples
        --------
        >>> import bayes_hmm as bh
        >>> model = bh.CTHMM(["alive", "dead"], known="s", time="t", allowed=[("alive", "dead")], transitions="~ dose")
        >>> fit = model.fix(generator=0.1, generator_coef=-0.5)
        >>> fit.contrast("first_passage", target="dead", start="alive", at={"dose": [0, 1]})
        Mean time to dead (units of t), against dose = 0
        Starting from alive. Held fixed: dose at 0 or 1.
                value difference    ratio
             estimate   estimate estimate
        dose
        0          10
        1       16.49      6.487    1.649
        """
        options = {"times": times, "target": target, "start": start, "unit": unit, "step": step}
        unused = [name for name, value in options.items() if value is not None and name not in _OPTIONS[quantity]]
        for name in unused + ["path"] * (quantity == "stationary" and path is not None):
            raise ValueError(f"{name} does not apply to {quantity}. Leave it out.")
        for name in (name for name in _OPTIONS[quantity][:1] if name in ("times", "target") and options[name] is None):
            raise ValueError(f"To compare {quantity}, give {name}=.")
        value, title = self._compared(quantity, options, draws, at=at, path=path, over=over, by=by)
        return contrast(self._from_moving_states(value, target), title, between, reference, ci_prob)

    def _from_moving_states(self, value: xr.DataArray, target: Any) -> xr.DataArray:
        """Without the starting states from which nothing can happen: the absorbing ones, and the target."""
        dim = next((dim for dim in (projections.START, FROM_STATE) if dim in value.dims), None)
        dim = STATE if value.name == "dwell_mean" else dim
        if dim is None or STARTING in value.attrs or not isinstance(self._bound, BoundParts):
            return value
        moving = (self._bound.dynamics.pattern & ~np.eye(len(self.states), dtype=bool)).any(axis=1)
        moving[[] if target is None else places("target", target, self.states)] = False
        return value.isel({dim: moving[self.states.get_indexer(value.indexes[dim])]}) if moving.any() else value

    def _compared(
        self, quantity: str, options: dict[str, Any], draws: int | None, **scenarios: Any
    ) -> tuple[xr.DataArray, str]:
        """The one array of a result that is compared, and its title."""
        if quantity == "first_passage":
            first, target = read_first_states(self._draws(draws), options["start"], **scenarios), options["target"]
            states = " or ".join(map(str, self.states[projections.targets(first, target)]))
            if options["times"] is None:
                return projections.passage_mean(first, target), f"Mean time to {states}"
            return projections.passage_probability(
                first, target, options["times"]
            ), f"Chance of having reached {states}"
        given = {name: value for name, value in (options | scenarios).items() if value is not None}
        result = getattr(self, quantity)(**given, draws=draws)
        if quantity == "life_expectancy":
            return with_total(result["state_expectancy"]), "Life expectancy"
        if quantity == "dwell_times":
            return result["dwell_mean"].assign_attrs(result.attrs), "Mean dwell time"
        titles = {"transition_probabilities": "State probabilities", "stationary": "Long-run shares"}
        return result, titles.get(quantity, quantity.replace("_", " ").capitalize())

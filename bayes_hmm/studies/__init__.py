"""Studies that fit many times: comparisons of models, the number of states, calibration, and label switching.

Each can run its fits in parallel on an `executor`, and can go on from a `checkpoint` after an interruption.
"""

from bayes_hmm.replicates import Schedule
from bayes_hmm.studies.calibration import Calibration, calibrate
from bayes_hmm.studies.comparison import compare
from bayes_hmm.studies.counting import NumberOfStates, number_of_states
from bayes_hmm.studies.switching import label_switching
from bayes_hmm.studies.switching_results import Study

__all__ = [
    "Calibration",
    "NumberOfStates",
    "Schedule",
    "Study",
    "calibrate",
    "compare",
    "label_switching",
    "number_of_states",
]

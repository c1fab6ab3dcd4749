"""Studies that fit many times: comparisons of models, calibration, and simulations of label switching.

Each can run its fits in parallel on an `executor`, and can go on from a `checkpoint` after an interruption.
"""

from bayes_hmm.replicates import Schedule
from bayes_hmm.studies.calibration import Calibration, calibrate
from bayes_hmm.studies.comparison import compare
from bayes_hmm.studies.switching import Study, label_switching

__all__ = ["Calibration", "Schedule", "Study", "calibrate", "compare", "label_switching"]

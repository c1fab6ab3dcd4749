"""Whatever fits many times: label-switching studies, calibration, and comparisons of models.

All take `random_seed`, `executor`, `checkpoint` and `progressbar`, which `Schedule` describes.
"""

from bayes_hmm.replicates import Schedule
from bayes_hmm.studies.calibration import Calibration, calibrate
from bayes_hmm.studies.comparison import compare
from bayes_hmm.studies.switching import Study, label_switching

__all__ = ["Calibration", "Schedule", "Study", "calibrate", "compare", "label_switching"]

import json
import os
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


class Reference:
    """Data that may not be committed, with the values that other packages give for it."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __call__(self, case):
        stem = self.folder / case / case
        return pd.read_csv(stem.with_suffix(".csv")), json.loads(stem.with_suffix(".json").read_text())


@pytest.fixture(scope="session")
def reference():
    if "BAYES_HMM_REFERENCE" not in os.environ:
        pytest.skip("set BAYES_HMM_REFERENCE to the folder of reference cases")
    return Reference(os.environ["BAYES_HMM_REFERENCE"])


@pytest.fixture
def cav(reference):
    frame, spec = reference("cav")
    columns = {"status": frame.state.where(frame.state == 4), "reading": frame.state.mask(frame.firstobs == 1)}
    return frame.assign(**columns), spec["models"]

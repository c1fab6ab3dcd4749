"""Saved fits, and ways to edit them."""

import h5netcdf

from bayes_hmm.saving import netcdf
from tests.support import ROOT

SAVED = ROOT / "tests" / "saved"
VALUES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]], "y_mu": [0, 3], "y_sigma": 1}


def edited(path, **attrs):
    with h5netcdf.File(path, "r+") as file:
        for name, change in attrs.items():
            file.attrs[name] = change(file.attrs[name])
    return path


def resealed(path):
    """As someone would who edits a file on purpose."""
    path.write_bytes(netcdf.sealed(path.read_bytes()))
    return path

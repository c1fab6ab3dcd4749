"""Files that are damaged or made to do harm: each is refused, and nothing in one runs."""

import json
import random
import re
import shutil
import warnings
from contextlib import suppress

import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayes_hmm as bh
from bayes_hmm.loading import reading
from bayes_hmm.saving.encoding import decode, encode, pack_table, unpack_table
from tests.support.canary import CANARY, nothing_runs
from tests.support.files import SAVED, VALUES, edited, resealed


def test_the_watch_sees_an_evaluation():
    with pytest.raises(AssertionError, match="compile"), nothing_runs():
        eval(f"'{CANARY}'")


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(SAVED / "format-2-hmm.nc", tmp_path / "fit.nc")


def test_any_damage_is_refused(path):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    blocks = [*range(0, len(whole) - 512, 512), len(whole) - 512]
    damaged = [whole[:at] + bytes(512) + whole[at + 512 :] for at in blocks]
    damaged += [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in rng.integers(len(whole), size=100)]
    damaged += [whole[:-cut] for cut in range(1, 200)] + [whole + b"\n", b""]
    for content in set(damaged) - {whole}:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            bh.load(path)


def test_a_file_cannot_shed_its_checksum_by_claiming_the_format_without_one(path):
    with pytest.raises(ValueError, match="damaged"):
        bh.load(edited(path, bayes_hmm_format=lambda _: 1))


def test_overwritten_text_does_not_hang_a_file_without_a_checksum(path):
    whole = (SAVED / "format-1-hmm.nc").read_bytes()
    for heap in [found.start() for found in re.finditer(b"GCOL", whole)]:
        path.write_bytes(whole[: heap + 16] + bytes(64) + whole[heap + 80 :])
        with pytest.raises(ValueError, match="text is overwritten"):
            bh.load(path)


def _virtual(file, other):
    layout = h5py.VirtualLayout((4,), "u1")
    layout[:] = h5py.VirtualSource(other, "x", (4,))
    file.create_virtual_dataset("more", layout)


@pytest.mark.parametrize(
    "add",
    [
        lambda file, other: file.update(more=h5py.ExternalLink(other, "/")),
        lambda file, _: file.update(more=h5py.SoftLink("/more")),
        lambda file, _: file["posterior"].update(more=file["/"]),
        lambda file, other: file.create_dataset("more", (4,), "u1", external=other),
        _virtual,
        lambda file, _: file.create_dataset("more", (10**6, 10**6), "f8", chunks=(10, 10)),
        lambda file, _: file.create_dataset("more", (4,), "u1", compression=300, allow_unknown_filter=True),
    ],
)
def test_a_file_must_hold_all_that_it_declares(add, path):
    with h5py.File(path, "r+") as file:
        add(file, str(path.with_name("other")))
    with pytest.raises(ValueError, match=r"it holds|it declares|it needs"):
        bh.load(resealed(path))


def test_a_table_that_would_not_fit_in_memory_is_not_unpacked(monkeypatch):
    packed = pack_table(pd.DataFrame({"y": np.zeros(100_000)}, np.zeros(100_000)))
    monkeypatch.setattr("bayes_hmm.results.draws.MAX_RESULT_BYTES", 100 * packed[0].size)
    with pytest.raises(MemoryError, match="The stored table"):
        unpack_table(*packed)


@pytest.mark.parametrize("name", ["sample", "Model", "compile", "load_trace", "__class__", "math", 3])
def test_only_distributions_are_reached_by_name(name):
    with pytest.raises(TypeError, match="needs a PyMC distribution"):
        bh.Custom(name, {"mu": "location"})
    for kind, made in {"Custom": bh.Custom, "dwell.Custom": bh.dwell.Custom}.items():
        with pytest.raises(ValueError, match="not one of PyMC's distributions"):
            decode({kind: encode({"distribution": name})}, {kind: made})


@pytest.mark.parametrize("roles", [{"mu": "location"}, {"mu": "location", "b": "spread", "size": "real"}])
def test_a_custom_family_names_its_distributions_parameters(roles):
    with pytest.raises(ValueError, match=r"parameters are \['mu', 'b'\]"):
        bh.Custom(pm.Laplace, roles)


@pytest.mark.parametrize("change", [{"family": "CustomDist"}, {"numbers": {"size": 1e12}}, {"custom": "x"}])
def test_only_listed_priors_are_read(change):
    stored = {"Prior": encode({"family": "Normal", "numbers": {"mu": 0.0}} | change)}
    with pytest.raises(ValueError, match=f"{next(iter(change))} .*must be"):
        bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": decode(stored, {})})


def test_a_prior_of_any_family_cannot_hide_a_random_parameter():
    with pytest.raises(TypeError, match="hyperpriors"):
        bh.HMM(2, {"y": bh.Normal()}, priors={"y_mu": pm.Logistic.dist(pm.Normal.dist(), 1)})


def test_names_and_labels_are_only_ever_data(tmp_path):
    code = f"')\n__import__('{CANARY}')#"
    data = pd.DataFrame({code: [0.0, 1, 3, 2], f"x{code}": [code, "b"] * 2})
    model = bh.HMM([code, "b"], {code: bh.Normal()}, transitions=f"~ C(`x{code}`)")
    with nothing_runs():
        fit = model.sample_prior(data, draws=2, random_seed=0)
        fit.save(tmp_path / "fit.nc")
        assert bh.load(tmp_path / "fit.nc").smooth().equals(fit.smooth())


HOSTILE = [
    *(None, True, 0, -1, 3, 10**9, 10**30, 1e308, float("nan"), "", "y", "sample", [], {}, [[0, 1]], [[[[1]]]]),
    *(f"__import__('{CANARY}')", f"~ I(x + ('`' == open('{CANARY}', 'w') == '`'))", f"~ {{open('{CANARY}', 'w')}}"),
    *("~ I(9**9**9**9 * x)", "~ poly(x, 10**9)", "~ " + "(" * 5000, {"own code": CANARY}, {"eval": CANARY}),
    *({"array": [1, [2]]}, {"decimal": "1e999999999"}, {"period": [10**30, "D"]}, {"dict": [[[], 1]]}),
    *({"duration": CANARY}, {"tuple": 3}, {"Emission": {"dict": []}}, {"Normal": {"dict": [["ar", 10**9]]}}),
]


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", ["1-formulas", "2-hmm", "2-cthmm"])
def test_a_description_changed_at_random_is_loaded_or_refused(name, path, monkeypatch):
    tree, *rest = reading._open(SAVED / f"format-{name}.nc")
    monkeypatch.setattr(reading, "_open", lambda _: (tree, *rest))
    text, rng, loaded = tree.attrs["bayes_hmm_fit"], random.Random(0), 0
    for _ in range(TRIES := 100):
        record = json.loads(text)
        holder, key = rng.choice(list(places(record if rng.random() < 0.5 else record["model"])))
        holder[key] = rng.choice(HOSTILE)
        tree.attrs["bayes_hmm_fit"] = json.dumps(record)
        with nothing_runs(), warnings.catch_warnings(action="ignore"), suppress(ValueError):
            loaded += isinstance(bh.load(path), bh.Fit)
    assert 0 < loaded < TRIES / 2


def test_draws_of_another_shape_never_reach_compiled_code(tmp_path):
    bh.HMM(2, {"y": bh.Normal()}).fix(**VALUES).save(path := tmp_path / "fit.nc")
    three = {"HMM": encode({"states": 3, "emissions": {"y": bh.Normal()}})}
    edited(path, bayes_hmm_fit=lambda text: json.dumps(json.loads(text) | {"model": three}))
    with pytest.raises(ValueError, match="do not suit the model"):
        bh.load(resealed(path))

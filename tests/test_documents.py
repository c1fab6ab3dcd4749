"""The manual's code runs and prints what it shows, the case studies run, and the site refuses broken links."""

import importlib
import re
import shutil
import subprocess
import sys

import pytest

import bayes_hmm as bh
from docs.tools import reference, tutorial
from tests.support import ROOT
from tests.support.documents import blocks, drift

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("case_studies/*/README.md")])
TUTORIAL = ROOT / "docs" / "tutorial.md"


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), names)
    assert "bh" in names or "pt" in names, "a page must show its own imports"


def outputs(text):
    return [step["output"] or "" for step in tutorial.STEP.finditer(text)]


@pytest.mark.slow
def test_the_tutorial_shows_what_it_prints_and_draws(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = TUTORIAL.read_text(encoding="utf-8")
    for shown, printed in zip(outputs(page), outputs(tutorial.with_fresh_output(page)), strict=True):
        assert not drift(shown, printed), "run: python -m docs.tools.tutorial"
    figures = set(re.findall(r"figures/tutorial_(\w+\.png)", page))
    assert figures == {figure.name for figure in tmp_path.glob("*.png")}


def test_changed_output_is_told_from_noise():
    shown = "Posterior: 4 chains\n      median  ess\nmu[rest]  2.98  5800\nmu[move]  0.01  6000\nNo problems found."
    assert not drift(shown, shown.replace("2.98", "3.01").replace("5800", "4900").replace("0.01", "-0.01"))
    for old, new in [("2.98", "2.1"), ("5800", "580"), ("[rest]", "[0]"), ("No problems", "Divergences")]:
        assert drift(shown, shown.replace(old, new))
    assert drift(shown, "")
    assert drift("", shown)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(script.parent.name for script in ROOT.glob("case_studies/*/run.py")))
def test_a_case_study_runs_and_draws_the_figures_of_its_write_up(name, tmp_path):
    importlib.import_module(f"case_studies.{name}.run").main(True, tmp_path)
    shown = re.findall(r"\]\((\w+\.png)\)", (ROOT / "case_studies" / name / "README.md").read_text(encoding="utf-8"))
    assert shown
    assert set(shown) <= {figure.name for figure in tmp_path.iterdir()}


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_follows_the_public_names():
    listed = {entry.split()[1] for entries in reference.pages().values() for entry in entries}
    for name in bh.__all__:
        assert any(f"{found}.".startswith(f"bayes_hmm.{name}.") for found in listed), name
    assert "bayes_hmm.likelihood.hazards.keeping_mean" in listed
    results = {"SemiMarkovFit", "ContinuousFit", "Diagnosis", "DurationCheck", "Effects", "Relabelling"}
    assert results <= {name.rpartition(".")[2] for name in listed}


@pytest.mark.slow
def test_the_site_refuses_broken_links(tmp_path):
    for folder in ("bayes_hmm", "benchmarks", "case_studies", "docs", "models", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", "*.nc"))
    for name in ("mkdocs.yml", "README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, tmp_path)
    broken = ["absent.md", "priors.md#absent", "../README.md#absent", "../models/absent.py", "figures/absent.png"]
    with (tmp_path / "docs" / "data.md").open("a", encoding="utf-8") as page:
        page.writelines(f"\n[a link]({target})\n" for target in broken)
    build = subprocess.run([sys.executable, "-m", "mkdocs", "build"], cwd=tmp_path, capture_output=True, text=True)
    assert build.returncode == 1
    for target in broken:
        assert re.search(f"WARNING.*link '{re.escape(target)}", build.stderr), build.stderr

"""The code in the docs runs, every case study runs in its quick mode, and the reference is up to date."""

import importlib
import re

import pytest

from docs import make_reference
from tests.support import ROOT
from tests.support.documents import blocks

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("case_studies/*/README.md")])


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, page.name, "exec"), names)
    assert "bh" in names or "pt" in names, "a page must show its own imports"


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


def test_the_reference_matches_the_docstrings():
    written = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert written == make_reference.render(), "run: python -m docs.make_reference"

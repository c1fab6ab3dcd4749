"""An MkDocs hook that lists the public names, page by page, for mkdocstrings to fill from their docstrings."""

import inspect
import json
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

import pymc as pm
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import bayes_hmm as bh
from bayes_hmm.emissions.base import Emission
from bayes_hmm.model import Model

RESULTS, OTHER = "Result objects", "Functions, priors and errors"
KINDS = {
    "Models": Model,
    "Emissions": Emission,
    "Fits": bh.Fit,
    "PyMC distributions": pm.Distribution,
    OTHER: (bh.Prior, Exception),
    RESULTS: object,
}
"""A class in `bh` goes on the first of these pages whose base class it has."""


def public(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """The full name and value of everything in `__all__`, or else of the module's own public functions."""
    own = [name for name, value in inspect.getmembers(module, callable) if inspect.getmodule(value) is module]
    for name in getattr(module, "__all__", [name for name in own if not name.startswith("_")]):
        value = getattr(module, name)
        yield from public(value) if inspect.ismodule(value) else [(f"{module.__name__}.{name}", value)]


def returned(things: list[Any]) -> set[type]:
    """The package's own classes that the functions among `things` return."""
    kinds = [inspect.get_annotations(thing).get("return") for thing in things if inspect.isfunction(thing)]
    return {kind for kind in kinds if inspect.isclass(kind) and kind.__module__.startswith("bayes_hmm.")}


def entry(name: str, value: Any) -> str:
    """Families and the special fits show only what they add to their base class. No user constructs a fit."""
    bases = value.__mro__ if inspect.isclass(value) else ()
    options = {
        "inherited_members": {Emission, bh.dwell.DwellLaw, bh.Fit}.isdisjoint(bases[1:]),
        "merge_init_into_class": bh.Fit not in bases,
    }
    return f"::: {name}\n    options: {json.dumps(options)}\n"


def title_of(name: str, value: Any) -> str:
    if (module := name.rpartition(".")[0]) != "bayes_hmm":
        return module.replace("bayes_hmm", "bh")
    return next(title for title, base in KINDS.items() if issubclass(value, base)) if inspect.isclass(value) else OTHER


@cache
def pages() -> dict[str, list[str]]:
    """Each page's title and entries: the public names, then the classes that a user gets back without importing."""
    found: dict[str, list[str]] = {title: [] for title in KINDS}
    names = dict(public(bh))
    for name, value in names.items():
        found.setdefault(title_of(name, value), []).append(entry(name, value))
    fits = {model.fit_class for model in (bh.HMM, bh.HSMM, bh.CTHMM)}
    methods = [value for fit in fits for name, value in inspect.getmembers(fit) if not name.startswith("_")]
    for kind in sorted((fits | returned([*names.values(), *methods])) - set(names.values()), key=str):
        found["Fits" if kind in fits else RESULTS].append(entry(f"{kind.__module__}.{kind.__name__}", kind))
    return found


def path(title: str) -> str:
    return f"reference/{title.lower().replace(',', '').replace(' ', '-')}.md"


def on_config(config: MkDocsConfig) -> None:
    config.nav.insert(-1, {"API reference": [{title: path(title)} for title in pages()]})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for title, entries in pages().items():
        files.append(File.generated(config, path(title), content="\n".join([f"# {title}\n", *entries])))
    return files

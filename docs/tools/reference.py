"""An MkDocs hook that lists the public names, page by page, for mkdocstrings to fill from their docstrings."""

import inspect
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

KINDS = {"Models": Model, "Emissions": Emission, "Fits": bh.Fit, "PyMC distributions": pm.Distribution}
"""The classes in `bh` go on these pages, by their base class."""
OTHER, RESULTS = "Functions, priors and errors", "Result objects"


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


def entry(name: str, inherited: bool = True) -> str:
    return f"::: {name}\n" + ("" if inherited else "    options:\n      inherited_members: false\n")


def defined_as(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


@cache
def pages() -> dict[str, list[str]]:
    """Each page's title and entries."""
    found: dict[str, list[str]] = {title: [] for title in [*KINDS, RESULTS, OTHER]}
    names = dict(public(bh))
    for name, value in names.items():
        if (module := name.rpartition(".")[0]) == "bayes_hmm":
            bases = value.__mro__ if inspect.isclass(value) else ()
            title = next((title for title, base in KINDS.items() if base in bases), OTHER)
        else:
            title = module.replace("bayes_hmm", "bh")
        found.setdefault(title, []).append(entry(name, title not in ("Emissions", "bh.dwell")))
    fits = [fit for fit in (bh.HSMM.fit_class, bh.CTHMM.fit_class) if fit not in names.values()]
    found["Fits"] += [entry(defined_as(fit), inherited=False) for fit in fits]
    methods = [value for fit in [bh.Fit, *fits] for name, value in inspect.getmembers(fit) if not name.startswith("_")]
    results = returned([*names.values(), *methods]) - {*names.values(), *fits}
    found[RESULTS] = [entry(defined_as(kind)) for kind in sorted(results, key=lambda kind: kind.__name__)]
    return found


def path(title: str) -> str:
    return f"reference/{title.lower().replace(',', '').replace(' ', '-')}.md"


def on_config(config: MkDocsConfig) -> None:
    config.nav.insert(-1, {"API reference": [{title: path(title)} for title in pages()]})


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for title, entries in pages().items():
        files.append(File.generated(config, path(title), content="\n".join([f"# {title}\n", *entries])))
    return files

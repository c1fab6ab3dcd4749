"""Write docs/reference.md from the docstrings: python -m docs.make_reference"""

import inspect
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

import bayes_hmm as bh
from bayes_hmm.emissions.base import Emission
from bayes_hmm.fit.base import FitBase
from bayes_hmm.model import Model

HEADER = "# API reference\n\nBuilt from the docstrings by `python -m docs.make_reference`.\n"


def signature(name: str, thing: Any) -> str:
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception | Warning)):
        return name
    parameters = inspect.signature(getattr(thing, "dist", thing) if name.endswith("Markov") else thing).parameters
    plain = [p.replace(annotation=p.empty) for p in parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def entry(name: str, thing: Any, level: int, called: bool = True) -> str:
    summary, _, details = inspect.cleandoc(thing.__doc__).partition("\n\n")
    call = "\n".join(textwrap.wrap(signature(name, thing) if called else name, 110, subsequent_indent="    "))
    body = "\n\n".join(filter(None, [call, details]))
    return f"{'#' * level} `{name}`\n\n{summary}\n" + (f"\n```text\n{body}\n```\n" if body != name else "")


def members(prefix: str, kind: type) -> Iterator[str]:
    """A class's own documented methods and properties. Those of `Fit` come from its bases too, job by job."""
    owners = [FitBase, kind, *kind.__bases__] if kind is bh.Fit else [kind]
    for name, member in (item for owner in owners for item in vars(owner).items()):
        documented = inspect.isfunction(member) or isinstance(member, property | cached_property)
        if documented and member.__doc__ and not name.startswith("_"):
            yield entry(f"{prefix}.{name}", member, 4)


def exported(prefix: str, module: ModuleType) -> Iterator[str]:
    names = getattr(module, "__all__", None) or [
        name for name, f in vars(module).items() if getattr(f, "__module__", "") == module.__name__ and name[0] != "_"
    ]
    for name in names:
        if not inspect.ismodule(thing := getattr(module, name)) and thing.__doc__:
            yield entry(f"{prefix}.{name}", thing, 3, called=thing is not bh.Fit)
            if inspect.isclass(thing) and (thing is bh.Fit or thing is bh.relabel.Symmetry):
                yield from members(name, thing)
    for name in names:
        if inspect.ismodule(inner := getattr(module, name)):
            yield f"## `{prefix}.{name}`\n\n{inspect.cleandoc(inner.__doc__ or '')}\n"
            yield from exported(f"{prefix}.{name}", inner)


def render() -> str:
    parts = [HEADER, "## What all models and emissions share\n", entry("Model", Model, 3), *members("Model", Model)]
    parts += [entry("Emission", Emission, 3)]
    for model in (bh.HSMM, bh.CTHMM):
        parts += [f"### The fit of `{model.__name__}` adds\n", *members("fit", model.fit_class)]
    return "\n".join([*parts, "## `bh`\n", *exported("bh", bh)])


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(render(), encoding="utf-8")

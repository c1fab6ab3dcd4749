"""Imports follow the table in docs/architecture.md."""

import ast
import re
from graphlib import TopologicalSorter

from tests.support import ROOT

PACKAGE = ROOT / "bayes_hmm"
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def layers():
    table = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8").split("\n## ")[0]
    return [name for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE) for name in re.findall(r"\w+", cell)]


def imports(module):
    """The package's own modules that one imports, inside functions too."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            found |= {name if (name := f"{node.module}.{a.name}") in MODULES else node.module for a in node.names}
    return found & MODULES.keys()


def test_every_part_is_in_the_table_and_imports_only_those_before_it():
    order, parts = layers(), {module: module.split(".")[1] for module in MODULES if module != "bayes_hmm"}
    assert sorted(order) == sorted(set(parts.values()))
    rank = {module: order.index(part) for module, part in parts.items()} | {"bayes_hmm": len(order)}
    assert [(module, other) for module in MODULES for other in imports(module) if rank[other] > rank[module]] == []


PUBLIC = {
    "numba",
    "pymc",
    "pytensor",
    *(f"pytensor.{name}" for name in ("tensor", "graph", "gradient", "scan", "raise_op")),
}
PUBLIC |= {"pytensor.compile"}


def test_only_the_backend_reaches_into_other_libraries():
    for module, path in MODULES.items():
        source = path.read_text(encoding="utf-8")
        used = set(re.findall(r"^ *(?:from|import) ((?:numba|llvmlite|pymc|pytensor|nutpie)\b[\w.]*)", source, re.M))
        if not module.startswith("bayes_hmm._backend"):
            assert used <= PUBLIC, module
        elif used - PUBLIC:
            assert f"`{path.stem}`" in (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), module


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter({module: imports(module) for module in MODULES}).static_order())) == len(MODULES)

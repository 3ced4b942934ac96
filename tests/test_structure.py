"""Imports point one way, go through a folder's __init__, and take no private names."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import hostab_nb

PACKAGE = Path(hostab_nb.__file__).parent
LAYERS = [
    {"_basics", "_tables", "_formula", "bounds", "_book"},
    {"problem", "auditing"},
    {"_engine", "examples"},
    {"_checks"},
    {"algorithms"},
    {"measure", "experiments"},
    {"display"},
    {"cli", "__init__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported_by(path):
    """The parts of each name that a file imports from the package."""
    here = ".".join(["hostab_nb", *path.relative_to(PACKAGE).parts[:-1]])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom):
            top, *module = resolve_name("." * node.level + (node.module or ""), here).split(".")
            yield from ([*module, x.name] for x in node.names if top == "hostab_nb")


def imports():
    """(the importing module or folder, the parts of the imported name) inside the package."""
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        yield from ((own, name) for name in imported_by(path))


def test_imports_point_one_way():
    assert not [(own, name) for own, name in imports() if RANK[name[0]] > RANK[own]]


def test_no_folder_reaches_into_another():
    def is_inside(folder, module=None, *_):
        return module != "figures" and (PACKAGE / folder / f"{module}.py").exists()

    foreign = [(own, name) for own, name in imports() if name[0] != own]
    assert len(foreign) > 50
    # _engine offers a function under the name of its module, `prepare`.
    assert not [x for x in foreign if is_inside(*x[1]) and x[1] != ["_engine", "prepare"]]


def test_the_files_of_a_folder_import_no_circle():
    needs = {}
    for path in PACKAGE.rglob("*.py"):
        for name in imported_by(path):
            folders = [PACKAGE.joinpath(*name[:depth]) for depth in range(1, len(name) + 1)]
            files = {x.with_suffix(".py") for x in folders if x.with_suffix(".py").exists()}
            needs.setdefault(path, set()).update(files)
    assert sum(map(len, needs.values())) > 100
    TopologicalSorter(needs).prepare()  # raises CycleError, which names the circle


def test_the_audits_load_no_torch():
    code = "import sys, hostab_nb.auditing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_no_private_name_of_another_library():
    nodes = [x for path in PACKAGE.rglob("*.py") for x in ast.walk(ast.parse(path.read_bytes()))]
    attributes = [x for x in nodes if isinstance(x, ast.Attribute)]
    used = {x.attr for x in attributes} | {x.name for x in nodes if isinstance(x, ast.alias)}
    ours = {x.name for x in nodes if isinstance(x, ast.FunctionDef | ast.ClassDef)}
    ours |= {x.attr for x in attributes if isinstance(x.ctx, ast.Store)}
    ours |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    ours |= {path.stem for path in PACKAGE.rglob("*")}
    private = {name for name in used - ours if re.match("_[^_]", name)}
    pinned = {"_parameters", "_sparsetools"}  # by test_zoo.py and test_fast_unroll.py
    documented = {"_exit", "_print", "_asdict", "_replace"}  # of os, sympy's printers, named tuples
    assert private <= pinned | documented

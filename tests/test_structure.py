"""Imports point one way, and go through a folder's __init__."""

import ast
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


def imports():
    """(the importing module or folder, the parts of the imported name) inside the package."""
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                here = ".".join(["hostab_nb", *parts[:-1]])
                top, *module = resolve_name("." * node.level + (node.module or ""), here).split(".")
                yield from ((parts[0], [*module, x.name]) for x in node.names if top == "hostab_nb")


def test_imports_point_one_way():
    assert not [(own, name) for own, name in imports() if RANK[name[0]] > RANK[own]]


def test_no_folder_reaches_into_another():
    def is_inside(folder, module=None, *_):
        return module != "figures" and (PACKAGE / folder / f"{module}.py").exists()

    foreign = [(own, name) for own, name in imports() if name[0] != own]
    assert len(foreign) > 50
    # _engine offers a function under the name of its module, `prepare`.
    assert not [x for x in foreign if is_inside(*x[1]) and x[1] != ["_engine", "prepare"]]

"""The book's sources: a page that is missing from _toc.yml would be left out without a word."""

import ast
import builtins
import dis
import inspect
import re
from pathlib import Path

import nbformat
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.tree import DecisionTreeClassifier
from sphinx_external_toc.parsing import parse_toc_yaml

ROOT = Path(__file__).parents[1]
CHAPTERS = sorted(ROOT.glob("notebooks/*.ipynb"))
NOTEBOOKS = CHAPTERS + sorted(ROOT.glob("book/*.ipynb"))


def test_there_is_one_notebook_for_each_section_of_the_appendix():
    assert [path.name[:2] for path in CHAPTERS] == [f"{letter}_" for letter in "ABCDEFG"]


def test_the_table_of_contents_lists_exactly_the_pages():
    pages = [*NOTEBOOKS, *ROOT.glob("book/*.md")]
    names = {path.relative_to(ROOT).with_suffix("").as_posix() for path in pages}
    assert set(parse_toc_yaml(ROOT / "_toc.yml")) == names


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_valid_and_asks_for_the_default_kernel(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "python3"


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


def tags(cell):
    return set(cell.metadata.get("tags", []))


each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_every_assert_says_what_it_checks(path):
    trees = [ast.parse(cell.source) for cell in cells(path, "code")]
    asserts = [x for tree in trees for x in ast.walk(tree) if isinstance(x, ast.Assert)]
    assert not [ast.unparse(x) for x in asserts if x.msg is None]


@each_notebook
def test_a_visible_cell_calls_no_hidden_function(path):
    hidden = set()
    for cell in cells(path, "code"):
        tree = ast.parse(cell.source)
        defined = {x.name for x in tree.body if isinstance(x, ast.FunctionDef)}
        if tags(cell) & {"hide-input", "remove-input", "remove-cell"}:
            hidden |= defined
        else:
            hidden -= defined
            calls = [x.func for x in ast.walk(tree) if isinstance(x, ast.Call)]
            assert not hidden & {x.id for x in calls if isinstance(x, ast.Name)}


@each_notebook
def test_boxes_folds_and_exercises_work_in_jupyterlab_too(path):
    result = r"(?m)^#+ (?:Theorem|Lemma|Proposition|Definition|Assumption) \d+$"
    texts = cells(path, "markdown")
    for cell in texts:
        if re.search(result, cell.source):  # Lab boxes the whole cell
            assert re.match(result, cell.source) and len(re.findall("(?m)^#+ ", cell.source)) == 1
        if "fold" in tags(cell):
            assert re.fullmatch("#+ .+", cell.source)
    exercises = sum(len(re.findall(r"(?m)^#+ Exercise \d", cell.source)) for cell in texts)
    solutions = [cell for cell in texts if cell.source == "#### Solution" and "fold" in tags(cell)]
    attempts = [cell for cell in cells(path, "code") if "attempt" in tags(cell)]
    assert exercises == len(solutions) == len(attempts)
    # "Run All Cells" ends on the last cell, and opens the fold that it is in.
    assert not solutions or texts[-1].source.startswith("## ")


def names_of(code):
    """The global names that compiled code reads before it binds them, and those that it binds."""
    free, bound = set(), set()
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            free |= {step.argval} - bound
        elif step.opname == "STORE_NAME":
            bound.add(step.argval)
        elif inspect.iscode(step.argval):  # a function, a lambda or a comprehension
            free |= names_of(step.argval)[0] - bound
    return free, bound


def passages(notebook_cells):
    """(Whether it is a solution, its code), for each stretch between two headings."""
    found = [(False, [])]
    for cell in notebook_cells:
        if cell.cell_type == "code":
            found[-1][1].append(cell.source)
        elif re.search("(?m)^#{1,4} ", cell.source):
            found.append((cell.source == "#### Solution", []))
    return [(is_solution, "\n".join(sources)) for is_solution, sources in found]


def is_setting(name):
    """Settings are in capitals, but so is some of the notation, which any attempt may assign."""
    return name.isupper() and name not in set("DGJKLNRSTX")


def fragile_names(notebook_cells):
    """Names that an attempt could take from a solution, or that a skipped solution would withhold.

    A solution may use builtins, imports, settings, and functions that use only such names.
    """
    fragile = set()
    defined = {*dir(builtins)}
    safe = {name: set() for name in defined}  # each with the names that it reads in its turn
    for is_solution, source in passages(notebook_cells):
        free, bound = names_of(compile(source, "cell", "exec"))
        if is_solution:
            for _ in safe:  # no chain of calls is longer than this
                free = free.union(*(safe.get(name, ()) for name in free))
            fragile |= free - safe.keys()
            safe = {name: reads for name, reads in safe.items() if name not in bound}
            continue
        defined |= bound
        fragile |= free - defined
        for statement in ast.parse(source).body:
            reads, binds = names_of(compile(ast.unparse(statement), "cell", "exec"))
            for name in binds:
                if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                    safe[name] = reads
                elif isinstance(statement, ast.Import | ast.ImportFrom) or is_setting(name):
                    safe[name] = set()
                else:
                    safe.pop(name, None)
    return fragile


@each_notebook
def test_no_attempt_can_break_a_solution_and_no_cell_needs_one(path):
    assert not fragile_names(nbformat.read(path, as_version=4).cells)


@pytest.mark.parametrize(
    ("before", "solution", "after", "fragile"),
    [
        ("import math\nRATE = 1", "mu = math.exp(RATE)\nprint(mu)", "", set()),
        ("mu = 1", "mu = mu + 1", "", {"mu"}),
        ("K = 1", "[K * k for k in range(3)]", "", {"K"}),
        ("mu = 1\ndef f(): return mu\ndef g(): return f()", "g()", "", {"mu"}),
        ("def f(): pass\nf = 1", "f", "", {"f"}),
        ("", "RATE = 1", "print(RATE)", {"RATE"}),
    ],
)
def test_fragile_names_are_found(before, solution, after, fragile):
    code, text = nbformat.v4.new_code_cell, nbformat.v4.new_markdown_cell
    page = [code(before), text("#### Solution"), code(solution), text("## Next"), code(after)]
    assert fragile_names(page) == fragile


def test_the_evening_page_is_short_and_hides_nothing():
    path = ROOT / "book/evening.ipynb"
    texts = [cell.source for cell in cells(path, "markdown")]
    for cell in cells(path, "code"):  # captions and computed sentences are in triple quotes
        texts += re.findall(r'(?s)"""(.*?)"""', cell.source)
    assert len(" ".join(texts).split()) <= 3000
    every_cell = cells(path, "markdown") + cells(path, "code")
    folded = {cell.source for cell in every_cell if tags(cell) & {"fold", "hide-input"}}
    assert folded == {"#### Solution"}


def test_the_readme_s_findings_have_the_numbers_of_the_front_page():
    """The build checks the front page's quoted numbers, but it does not read the README."""

    def numbers(text):
        findings = text.split("## What we found\n\n")[1].split("\n\n")[0]
        return re.findall(r"\d+(?:[.,]\d+)*", re.sub(r"\]\(.*?\)", "", findings))

    front = "\n\n".join(cell.source for cell in cells(ROOT / "book/index.ipynb", "markdown"))
    assert numbers((ROOT / "README.md").read_text("utf-8")) == numbers(front) != []


def test_the_readme_s_example_prints_what_it_says(capsys):
    names = {
        tool.__name__: tool
        for tool in (load_breast_cancer, train_test_split, DecisionTreeClassifier, GridSearchCV)
    }
    page = cells(ROOT / "book/your_own_problem.ipynb", "code")
    [data_and_grid] = [cell.source for cell in page if "load_breast_cancer(" in cell.source]
    readme = (ROOT / "README.md").read_text("utf-8")
    [example] = re.findall(r"(?s)```python\n(.*?)```", readme)
    exec(data_and_grid, names)
    exec(example, names)

    search = names["search"]
    locked = search.score(names["X_locked"], names["y_locked"])
    first_line = capsys.readouterr().out.splitlines()[0]
    assert f"# its best score is {search.best_score_:.3f}\n" in example
    assert f"# {first_line}\n" in example
    assert f"the locked-away data gave {locked:.3f}." in readme


def test_no_link_leads_to_raw_myst():
    texts = {path: path.read_text("utf-8") for path in [*NOTEBOOKS, *ROOT.glob("book/*.md")]}
    myst = {
        path.name for path, text in texts.items() if re.search(r"```\{|(?<!`)\{[\w:]+\}`", text)
    }
    assert myst == {"api.md"}
    assert not [path.name for path, text in texts.items() if "api.md" in text]

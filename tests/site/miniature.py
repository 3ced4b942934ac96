"""A three-page book with the real configuration, and its own copy of the package to change."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import hostab_nb

ROOT = Path(__file__).parents[2]
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
COUNT_THIS_RUN = "with open('../runs.log', 'a') as log:\n    log.write('{}\\n')"

# It is read before the chapter, and quotes it.
INDEX = f"""---
jupytext: {{text_representation: {{extension: .md, format_name: myst}}}}
kernelspec: {KERNEL}
---
# Front

The ratio is [0.125](../notebooks/A.ipynb "lemma:.3f"),
by [Lemma 1](../notebooks/A.ipynb#Lemma-1). Its twin is [0.125](../notebooks/A.ipynb "twin:.3f").
Figure 1 is a figure on another page, which 1 figure in 1 is.

```{{code-cell}}
{COUNT_THIS_RUN.format("index")}
```
"""

CODE = r"""
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import sympy as sp
from tqdm import tqdm
from hostab_nb import display
from hostab_nb.probe import VALUE

for _ in tqdm(range(3)):
    pass
display.ratio("lemma", np.float64(VALUE), 8, expected=(0, 1))
display.ratio("twin", 1, 8, expected=(0, 1), label="The twin")
display.say(r"A sentence about $\beta_1$.")
display.table(pd.DataFrame({r"$\|x\|$": [1.5], "$|y|$": ["a|b"]}))
display.say("$$" + " + ".join(f"x_{{{i}}}" for i in range(14)) + "$$")  # wider than a phone
fig, ax = plt.subplots(figsize=(9, 3))
display.show(fig, r"A caption about $\lambda$.", alt='Empty "axes".', name="A-empty")
T, m = sp.symbols("T m", positive=True)
display.explorer(
    [display.Curve("T / m", T / m)], display.Axis(T, 1, 9), [display.Slider(m, 1, 9, 2)],
    y_range=(0.1, 9), y_label="gap", caption="Sliders.",
)
"""

# The long page has twelve of these. Its formulas grow as they are typeset.
THEOREM = r"""
## Theorem {n}

Statement {n}.

$$ \sum_i \frac{{\sum_j x_j}}{{\sum_k y_k}} $$

### Proof of Theorem {n}

<!-- fold -->

$$ \int_0^1 \frac{{\sum_j x_j}}{{\sum_k y_k}} $$

Argument {n}.

## After Theorem {n}

Remark {n}. See [the chapter](../notebooks/A.ipynb) and [the first theorem](#Theorem-1).
"""
LONG = "".join(["# Long\n", *(THEOREM.format(n=n) for n in range(1, 13))])
LONG += "\n### Figure 1\n\nWhat it shows. A nested cross-validation comes last.\n"
LONG = LONG.replace("Statement 1.", "Statement 1. Its validation is nested.")


@dataclass
class Miniature:
    folder: Path

    def write(self):
        for name in ("_ext", "_static"):
            shutil.copytree(ROOT / "book" / name, self.folder / "book" / name)
        shutil.copy(ROOT / "_config.yml", self.folder)
        shutil.copytree(
            Path(hostab_nb.__file__).parent,
            self.folder / ".installed" / "hostab_nb",
            ignore=shutil.ignore_patterns("experiments"),
        )
        cells = [
            new_markdown_cell("# Chapter\n\n## Results\n\n### Lemma 1\n\nBoxed, $x \\le 1$."),
            new_markdown_cell("A remark.\n\n### Lemma 1 is tight\n\nNot a result."),
            new_code_cell(COUNT_THIS_RUN.format("A") + CODE),
            new_code_cell("# Your attempt", metadata={"tags": ["attempt"]}),
            new_markdown_cell("#### Solution", metadata={"tags": ["fold"]}),
            new_markdown_cell("The answer in words."),
            new_code_cell("print(6 * 7)"),
            new_markdown_cell("### Exercise 2\n\nThe next exercise."),
        ]
        files = {
            "_toc.yml": "format: jb-book\nroot: book/index\nchapters:\n"
            "- file: notebooks/A\n- file: book/long\n",
            "book/long.md": LONG,
            "book/index.md": INDEX,
            "notebooks/A.ipynb": nbformat.writes(
                new_notebook(cells=cells, metadata={"kernelspec": KERNEL})
            ),
            ".installed/hostab_nb/probe.py": "VALUE = 1\n",
        }
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        (self.folder / name).write_text(text.replace(old, new), encoding="utf-8")

    def build(self):
        command = "from jupyter_book.cli.main import main; main()"
        return subprocess.run(
            [sys.executable, "-c", command, "build", self.folder, "-W", "--keep-going"],
            env=os.environ | {"PYTHONPATH": str(self.folder / ".installed")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def page(self, name):
        return self.folder / "_build" / "html" / f"{name}.html"

    def runs(self):
        """The name of a page for each time that it was executed."""
        return sorted((self.folder / "runs.log").read_text().split())

"""A cell's words and numbers. They are Markdown, which both the book and JupyterLab typeset."""

import inspect
import math
import numbers
import os
import re
from typing import SupportsFloat

import pandas as pd
import sympy as sp

from hostab_nb.display._kernel import publish

_GLUE = "application/papermill.record/"  # myst-nb's prefix for a value that is not shown
_MATH = re.compile(r"(\$[^\s$](?:[^$]*[^\s$])?\$(?!\d))")  # as in Pandoc: "$5 or $6" is no formula
_MARKUP = re.compile(r"[\\`*<&|$~]|\](?=[(\[])|\b_+|_+\b")
# The sign that would open a heading, a quotation, a list or a comment at the start of a line.
_BLOCK_START = re.compile(r"^(\d+(?=[.)]\s)|(?=[#>+:%-]))(.)")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def say(markdown: str) -> None:
    """Show a computed sentence, in Markdown with ``$math$``.

    Examples:
        >>> say(f"The gap is {1 / 8:.3f}.")
        The gap is 0.125.
    """
    text = inspect.cleandoc(markdown)
    publish({"text/markdown": text, "text/plain": text})


def record(key: str, value: SupportsFloat | str) -> None:
    """Record a number or a string, without showing it, for other pages to quote.

    A page quotes it with a link whose title is the key and a format, as in
    ``[0.865](PAGE.ipynb "key:.3f")``. The book checks those digits, and sends the link to them.
    So show the number first: in the output just before this call, or else only once in the cell.

    Examples:
        >>> record("theorem_4", 0.865)
    """
    if not re.fullmatch(r"[\w.-]+", key):
        raise ValueError(f"key {key!r} cannot be quoted: use letters, digits, '_', '.' and '-'")
    plain: str | int | float
    if isinstance(value, str):
        plain = str(value)
    elif isinstance(value, numbers.Integral):
        plain = int(value)
    else:
        plain = float(value)
        if math.isnan(plain):
            raise ValueError(f"the value of {key!r} is NaN: check the computation behind it")
    publish({f"{_GLUE}text/plain": repr(plain)}, {"scrapbook": {"name": key, "mime_prefix": _GLUE}})


def expect(holds: object, claim: str) -> None:
    """Check something that a page's text says of its default settings.

    If it is false, the build and nbmake fail. A reader who has changed a setting is told, and the
    notebook goes on. The variable ``HOSTAB_STRICT``, 1 or 0, chooses between the two.

    Args:
        holds: Whether it is so.
        claim: What the text says, to follow "The text says that".

    Examples:
        >>> expect(0.3 < 1, "the gap is below 1")
    """
    if holds:
        return
    message = f"The text says that {claim}. That describes the default settings, and not these."
    by_default = "1" if "PYTEST_CURRENT_TEST" in os.environ else "0"
    if os.environ.get("HOSTAB_STRICT", by_default) == "1":
        raise AssertionError(message)
    say(f"*{message}*")


def ratio(
    key: str,
    measured: SupportsFloat,
    bound: SupportsFloat,
    *,
    within: tuple[float, float] | None = None,
    expected: tuple[float, float] | None = None,
    label: str = "",
) -> None:
    """Check measured / bound from both sides, show it, and record it under ``key``.

    Args:
        key: The name that other pages quote, as in :func:`record`.
        measured: What the simulation gave.
        bound: What the formula gives.
        within: The least and the greatest ratio that the theory allows.
        expected: The same for the page's default settings, checked as by :func:`expect`. The
            ratio is then shown to three decimals, and without its limits.
        label: What the ratio is of, where several follow each other. It is shown as it is,
            but for ``$math$``.

    Raises:
        AssertionError: If the ratio is outside ``within``, or is not a number.

    Examples:
        >>> ratio("theorem_1", 0.225, 0.25, expected=(0.89, 0.91))
        Measured / bound = 0.225 / 0.25 = **0.900**.
        >>> ratio("lemma_3", 2, 2, within=(1, 1), label="For $L$")
        For $L$: measured / bound = 2 / 2 = **1**, checked exactly.
    """
    if within is None and expected is None:
        raise TypeError(f"{key}: a ratio needs limits: give within=, expected= or both")
    low, high = map(float, (-math.inf, math.inf) if within is None else within)
    if not low <= high:
        raise ValueError(f"within must be (low, high) with low <= high, not {within}")
    measured, bound = float(measured), float(bound)
    if bound == 0 or not math.isfinite(bound):
        raise ValueError(f"{key}: a ratio needs a finite, non-zero bound, not {bound}")
    value = measured / bound
    if not low <= value <= high:
        raise AssertionError(
            f"{key}: measured / bound = {measured} / {bound} = {value}, outside [{low}, {high}]"
        )
    if expected is None:
        shown, ending = _number(value), f", checked {_limits(low, high, value)}."
    else:
        shown, ending = f"{value:.3f}" if 0.001 <= value < 1000 else _number(value), "."
    result = f"/ bound = {_number(measured)} / {_number(bound)} = **{shown}**{ending}"
    if label:
        as_text = _BLOCK_START.sub(r"\1\\\2", _as_text(label))
        markdown, plain = f"{as_text}: measured {result}", f"{label}: measured {result}"
    else:
        markdown = plain = f"Measured {result}"
    publish({"text/markdown": markdown, "text/plain": plain})
    record(key, value)
    if expected is not None:
        ends = " and ".join(_number(float(end), 5) for end in expected)
        expect(expected[0] <= value <= expected[1], f"this ratio lies between {ends}")


def _limits(low: float, high: float, value: float) -> str:
    """How closely a ratio was checked."""
    if low == high:
        return "exactly"
    if high - low < 1e-4 * abs(value):  # the two limits would print alike
        return f"to within {_number(high - low, 1)}"
    return f"to lie in [{_number(low, 5)}, {_number(high, 5)}]"


def table(frame: pd.DataFrame, *, digits: int = 4) -> None:
    """Show a data frame. Text is shown as it is, but for ``$math$``; sympy entries are typeset.

    Args:
        frame: The table. Its index is shown unless it is unnamed and made of integers.
        digits: Significant digits of the floats. Zeros at the end stay, unless no entry of the
            column needs that many decimals.

    Examples:
        >>> table(pd.DataFrame({"$K$": [1, 1000], "gap": [0.123456, 2.0]}))
        | $K$ | gap |
        | --: | --: |
        | 1 | 0.1235 |
        | 1,000 | 2.000 |
    """
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"frame must be a DataFrame, not {type(frame).__name__}: wrap it in one")
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        names = [str(name or "") for name in frame.index.names]
        frame = frame.rename_axis(index=names).reset_index(allow_duplicates=True)
    rows = [
        [_entry(name, digits) for name in frame.columns],
        ["--:" if pd.api.types.is_numeric_dtype(kind) else ":--" for kind in frame.dtypes],
    ]
    columns = [_column(values, digits) for _, values in frame.items()]
    rows += map(list, zip(*columns, strict=True))
    say("\n".join(f"| {' | '.join(row)} |" for row in rows))


def _column(column: pd.Series, digits: int) -> list[str]:
    """Write a column's entries, so that 0.67 stands as 0.670 beside 0.682."""
    values = column.tolist()
    entries = [_entry(value, digits) for value in values]
    if not pd.api.types.is_float_dtype(column):  # its entries need not be of one kind
        return entries
    allowed = {}  # for each float without a power of ten, the decimals that `digits` gives it
    needed = 0
    for i, value in enumerate(values):
        if re.fullmatch(r"−?[\d,.]+", entries[i]):
            exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
            allowed[i] = max(0, digits - 1 - exponent)
            is_exact = math.isclose(value, float(f"{value:.{digits}g}"), rel_tol=1e-12)
            needed = max(needed, len(entries[i].partition(".")[2]) if is_exact else allowed[i])
    for i, decimals in allowed.items():
        decimals = min(decimals if values[i] else digits, needed)
        entries[i] = f"{values[i] + 0.0:,.{decimals}f}".replace("-", "−")
    return entries


def _number(value: float, digits: int = 4) -> str:
    """Write a float to ``digits`` significant digits, with a power of ten only if it needs one."""
    if math.isinf(value):
        return "∞" if value > 0 else "−∞"
    if 10**digits <= abs(value) + 0.5 < 1e6:
        return f"{value:,.0f}".replace("-", "−")
    mantissa, _, exponent = f"{value + 0.0:,.{digits}g}".partition("e")
    if not exponent:
        return mantissa.replace("-", "−")
    raised = str(int(exponent)).translate(_SUPERSCRIPTS)
    return f"{mantissa}×10{raised}".removeprefix("1×").replace("-", "−")


def _entry(value: object, digits: int) -> str:
    """Write one entry of a Markdown table."""
    if isinstance(value, tuple):  # a heading of several levels
        return ", ".join(filter(None, (_entry(part, digits) for part in value)))
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # NumPy and torch scalars
        value = value.item()
    if isinstance(value, sp.Basic):
        return _as_text(f"${sp.latex(value)}$")
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}".replace("-", "−")
    if isinstance(value, float):
        return _number(value, digits)
    return _as_text(value)


def _as_text(value: object) -> str:
    """One line of Markdown that shows a user's text as it is, but for its formulas."""
    line = " ".join(str(value).split())
    pieces = []
    for position, piece in enumerate(_MATH.split(line)):
        is_formula = position % 2 == 1
        if is_formula:  # a bar would end a table's entry, so it goes by other names
            piece = piece.replace(r"\|", r"\Vert{}").replace("|", r"\vert{}")
        else:
            piece = _MARKUP.sub(_backslashed, piece)
            piece = piece.replace(r"\$", r"<span>\$</span>")  # or JupyterLab pairs them
        pieces.append(piece)
    return "".join(pieces)


def _backslashed(markup: re.Match[str]) -> str:
    return "".join(f"\\{sign}" for sign in markup[0])

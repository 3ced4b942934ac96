"""The numbers that a figure plots, read back from its lines, points, bars, bands and images."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, QuadMesh
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.path import Path

_COLUMNS = ["panel", "series", "x", "y", "y_low", "y_high", "value"]
_NO_LABEL = re.compile(r"_(|nolegend_|child\d+|container\d+)")  # what matplotlib fills in
_Series = tuple[str, pd.DataFrame]  # what it looks like, and its points


def plotted(fig: Figure) -> pd.DataFrame:
    """One row for each point. A series has its label if it has one, and always its look."""
    tables = []
    # A 3D plot keeps only the projections of its numbers.
    flat = [ax for ax in _all_axes(fig.axes) if ax.name != "3d"]
    panels = [ax for ax in flat if ax.get_label() != "<colorbar>"]
    for number, ax in enumerate(panels, start=1):
        for count, (label, (look, points)) in enumerate(_labelled_series(ax), start=1):
            name = f"unnamed {count}" if _NO_LABEL.fullmatch(label) else label.removeprefix("_")
            name = f"{name} ({look})"
            tables.append(points.assign(panel=_panel_name(number, ax), series=name))
    tables = [table for table in tables if len(table)]
    if not tables:
        return pd.DataFrame(columns=_COLUMNS[:4])
    whole = pd.concat(tables, ignore_index=True)
    return whole[[column for column in _COLUMNS if column in whole]]


def _all_axes(axes: list[Any]) -> Iterator[Axes]:
    for ax in axes:
        yield ax
        yield from _all_axes(ax.child_axes)  # insets


def _panel_name(number: int, ax: Axes) -> str:
    axes = " against ".join(filter(None, [ax.get_ylabel(), ax.get_xlabel()]))
    return ": ".join(filter(None, [str(number), ax.get_title(), axes]))


def _labelled_series(ax: Axes) -> Iterator[tuple[str, _Series]]:
    # The parts of a container, such as the points and the error bars, carry its label.
    labels = {part: each.get_label() for each in ax.containers for part in each.get_children()}
    caps = {cap for each in ax.containers if hasattr(each, "has_yerr") for cap in each[1]}
    artists: list[Any] = [*ax.lines, *ax.collections, *ax.images, *ax.patches]
    bars = [each for each in ax.containers if isinstance(each, BarContainer)]
    skipped = caps | {bar for each in bars for bar in each}
    for artist in artists:
        if artist.get_visible() and artist not in skipped:
            yield str(labels.get(artist) or artist.get_label() or "_"), _series(ax, artist)
    for each in bars:
        yield each.get_label() or "_", _bars(each)


def _series(ax: Axes, artist: Any) -> _Series:
    if isinstance(artist, Line2D):
        kinds = {"-": "line", "None": "points"}
        kind = kinds.get(str(artist.get_linestyle()), "broken line")
        points = _points(ax, artist.get_xydata(), artist.get_transform())
        return f"{to_hex(artist.get_color())} {kind}", points
    if isinstance(artist, AxesImage):
        return "image", _pixels(artist)
    if isinstance(artist, QuadMesh):
        corners = np.asarray(artist.get_coordinates())
        centres = ((corners[:-1, :-1] + corners[1:, 1:]) / 2).reshape(-1, 2)
        return "cells", _with_values(_points(ax, centres, ax.transData), artist)
    if isinstance(artist, PathCollection):
        points = _points(ax, artist.get_offsets(), artist.get_offset_transform())
        return "points", _with_values(points, artist)
    if isinstance(artist, ContourSet):
        levels = zip(artist.get_paths(), np.asarray(artist.levels), strict=False)
        outlines = [_outline(ax, [path], ax.transData).assign(value=z) for path, z in levels]
        return "contours", pd.concat(outlines)
    if hasattr(artist, "get_paths"):
        outline = _outline(ax, artist.get_paths(), artist.get_transform())
        if isinstance(artist, LineCollection):
            return "segments", _upright_or_as_is(outline, artist)
        if getattr(artist, "t_direction", None) == "x":  # from fill_between
            band = outline.groupby("x")["y"].agg(y_low="min", y_high="max")
            return "band", band.reset_index()
        return "outline", outline
    path = artist.get_patch_transform().transform_path(artist.get_path())
    return "outline", _outline(ax, [path], artist.get_data_transform())


def _points(ax: Axes, xy: Any, transform: Any) -> pd.DataFrame:
    """A coordinate that is not in the units of the data, as along an ``axhline``, stays empty."""
    in_data = transform.contains_branch_seperately(ax.transData)
    xy = np.ma.filled(np.ma.asarray(xy, dtype=float), np.nan).reshape(-1, 2)
    points = pd.DataFrame(np.where(in_data, xy, np.nan), columns=["x", "y"])
    return points if all(in_data) else points.dropna(how="all").drop_duplicates()


def _outline(ax: Axes, paths: list[Any], transform: Any) -> pd.DataFrame:
    corners = [np.empty((0, 2))]
    for path in paths:
        is_closing = (
            np.zeros(len(path), bool) if path.codes is None else path.codes == Path.CLOSEPOLY
        )
        corners.append(path.vertices[~is_closing])
    return _points(ax, np.concatenate(corners), transform)


def _upright_or_as_is(outline: pd.DataFrame, lines: LineCollection) -> pd.DataFrame:
    """Vertical segments, such as error bars, take one row each."""
    segments = [segment for segment in lines.get_segments() if len(segment)]
    is_upright = all(len(each) == 2 and each[0, 0] == each[1, 0] for each in segments)
    if not is_upright or outline.isna().any(axis=None):
        return outline
    rows = [(each[0, 0], each[:, 1].min(), each[:, 1].max()) for each in segments]
    return pd.DataFrame(rows, columns=["x", "y_low", "y_high"])


def _with_values(points: pd.DataFrame, artist: Any) -> pd.DataFrame:
    """Add what the colours stand for, if they stand for one number a point."""
    values = artist.get_array()
    if values is None or values.size != len(points):
        return points
    return points.assign(value=np.ma.filled(values.astype(float), np.nan).ravel())


def _pixels(image: AxesImage) -> pd.DataFrame:
    values: Any = image.get_array()
    height, width = values.shape[:2]
    left, right, bottom, top = image.get_extent()
    first, last = (top, bottom) if image.origin == "upper" else (bottom, top)
    x = left + (right - left) * (np.arange(width) + 0.5) / width
    y = first + (last - first) * (np.arange(height) + 0.5) / height
    points = pd.DataFrame({"x": np.tile(x, height), "y": np.repeat(y, width)})
    if values.ndim == 2:
        return _with_values(points, image)
    colours = image.to_rgba(values).reshape(-1, 4)
    return points.assign(value=[to_hex(colour) for colour in colours])


def _bars(bars: BarContainer) -> _Series:
    """The middle of each bar, and its length."""
    if bars.orientation == "horizontal":
        points = [(bar.get_width(), bar.get_center()[1]) for bar in bars]
    else:
        points = [(bar.get_center()[0], bar.get_height()) for bar in bars]
    return "bars", pd.DataFrame(points, columns=["x", "y"])

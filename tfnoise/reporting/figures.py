"""Pictures of matrices and tensor labels."""

import io
import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from tfnoise.labels.hierarchies import readable
from tfnoise.storage.outputs import output

_MOST_NAMED, _MOST_ON_A_SHEET, _LONGEST_NAME = 40, 100, 18


def save(figure: Figure, path: Path) -> None:
    """In the format that its name gives."""
    with output(path) as stage:
        stage.write_bytes(rendered(figure, kind=path.suffix[1:].lower() or "png"))


def confusion_figure(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    figure = Figure((6.5, 5.5), layout="constrained")
    _draw_shares(figure.subplots(), counts, classes, "Confusion", "predicted class")
    return figure


def noise_figure(
    matrix: np.ndarray, classes: Sequence[str], distances: np.ndarray | None = None, order: Sequence[int] = ()
) -> Figure:
    """A transition matrix, of chances or counts, beside any class distances, with the classes in `order`."""
    order = order or range(len(classes))
    names, cells = [classes[index] for index in order], np.ix_(order, order)
    figure = Figure((6.5 if distances is None else 13, 5.5), layout="constrained")
    panels = figure.subplots(1, 1 if distances is None else 2, squeeze=False)[0]
    if distances is not None:
        figure.colorbar(panels[0].imshow(distances[cells], "viridis"), label="hops")
        name_axes(panels[0], names, "Class distance", "class", "class")
    _draw_shares(panels[-1], matrix[cells], names, "Label noise", "given label")
    return figure


def contact_sheet(codebook: np.ndarray, classes: Sequence[str]) -> Figure:
    shown = min(len(codebook), _MOST_ON_A_SHEET)
    columns = min(shown, 5 if shown <= 20 else 10)
    figure = Figure((1.6 * columns, 1.8 * math.ceil(shown / columns) + 0.4), layout="constrained")
    figure.suptitle(f"{shown} of {len(codebook)} labels, from {codebook.min():.3g} to {codebook.max():.3g}")
    for index, label in enumerate(_stretched(codebook[:shown], codebook)):
        draw_tensor(figure.add_subplot(math.ceil(shown / columns), columns, index + 1), label, classes[index])
    return figure


def tensors_beside_targets(
    pixels: np.ndarray, predicted: np.ndarray, targets: np.ndarray, names: Sequence[str]
) -> Figure:
    figure = Figure((1.4 * len(names), 4.8), layout="constrained")
    panels = figure.subplots(3, len(names), squeeze=False)
    rows = (
        (pixels, names),
        (_stretched(predicted, targets), ["predicted"] * len(names)),
        (_stretched(targets, targets), ["target"] * len(names)),
    )
    for row, (images, titles) in zip(panels, rows, strict=True):
        for axes, image, title in zip(row, images, titles, strict=True):
            draw_tensor(axes, image, title)
    return figure


def rendered(figure: Figure, dpi: int = 110, kind: str = "png") -> bytes:
    file = io.BytesIO()
    # Publishers refuse Matplotlib's default Type 3 fonts. Without a date, the same figure is the same file.
    options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # names in scripts that the font lacks
        figure.savefig(file, format=kind, dpi=dpi, **options)
    return file.getvalue()


def _stretched(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return ((values - reference.min()) / (np.ptp(reference) or 1)).clip(0, 1)


def short(name: str) -> str:
    name = readable(name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


def draw_tensor(axes: Axes, image: np.ndarray, title: str) -> None:
    axes.imshow(image.squeeze(), "gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(short(title), fontsize=9, parse_math=False)
    axes.set_axis_off()


def _draw_shares(axes: Axes, counts: np.ndarray, classes: Sequence[str], title: str, across: str) -> None:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-12)
    # The root keeps thinly spread noise visible beside the diagonal.
    axes.figure.colorbar(axes.imshow(shares, "Blues", norm=PowerNorm(0.4, 0, 1)), label="share of the row")
    name_axes(axes, classes, title, across, "true class")


def name_axes(axes: Axes, classes: Sequence[str], title: str, across: str, down: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=down)
    if len(classes) <= _MOST_NAMED:
        names = [short(name) for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8, parse_math=False)
        axes.set_yticks(range(len(names)), names, fontsize=8, parse_math=False)

"""Pictures of attacks and of representations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tfnoise.reporting.figures import draw_tensor, name_axes


def accuracy_by_epsilon(result: Mapping[str, Any]) -> Figure:
    figure, rows = Figure((6, 4), layout="constrained"), result["results"]
    axes, unit = figure.subplots(), 255 if result["norm"] == "linf" else 1
    sizes = [0, *(unit * row["epsilon"] for row in rows)]
    low, high = np.transpose([result["clean_accuracy_interval"], *(row["accuracy_interval"] for row in rows)])
    axes.plot(sizes, [result["clean_accuracy"], *(row["accuracy"] for row in rows)], "o-")
    axes.fill_between(sizes, low, high, alpha=0.2)
    axes.set(xlabel="L∞ ε × 255" if unit > 1 else "L2 ε", ylabel="accuracy, with its 95% interval", ylim=(0, 1))
    axes.set_title(f"{rows[0]['attack']} on {result['images']:,} images")
    return figure


def adversarial_examples(clean: np.ndarray, changed: np.ndarray, before: Sequence[str], after: Sequence[str]) -> Figure:
    figure = Figure((1.7 * len(clean), 5.6), layout="constrained")
    panels, changes = figure.subplots(3, len(clean), squeeze=False), changed - clean
    magnified = 0.5 + changes / (2 * np.abs(changes).max() or 1)
    rows = (clean, before), (magnified, ["change, magnified"] * len(clean)), (changed, after)
    for row, (images, titles) in zip(panels, rows, strict=True):
        for axes, image, title in zip(row, images, titles, strict=True):
            draw_tensor(axes, image, title)
    return figure


def distance_by_layer(rows: Sequence[Mapping[str, Any]], metric: str) -> Figure:
    """The label noise paper's Figure 5, with each model's chance level dotted."""
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.subplots()
    layers = list(dict.fromkeys(row["layer"] for row in rows))
    for model in dict.fromkeys(row["model"] for row in rows):
        mine = [row for row in rows if row["model"] == model and row["distance"] is not None]
        places = [layers.index(row["layer"]) for row in mine]
        (line,) = axes.plot(places, [row["distance"] for row in mine], "o-", label=f" {model[-40:]}")
        axes.plot(places, [row["chance"] for row in mine], ":", marker="_", color=line.get_color())
    untrained = {layers.index(row["layer"]): row["random"] for row in rows if row["random"] is not None}
    if untrained:
        axes.plot(*zip(*sorted(untrained.items()), strict=True), "s--", color="grey", label="randomly initialised")
    axes.plot([], [], ":", color="grey", label="chance")
    axes.set_xticks(range(len(layers)), layers, rotation=45, ha="right", parse_math=False)
    axes.set(ylabel=f"{metric.upper()} distance from the reference", ylim=(0, 1.02))
    for text in axes.legend(fontsize=8).get_texts():
        text.set_parse_math(False)
    return figure


def class_geometry(hops: np.ndarray, cosines: np.ndarray, classes: Sequence[str], correlation: float) -> Figure:
    """The label noise paper's Figure 2."""
    figure = Figure((13, 5.8), layout="constrained")
    figure.suptitle(f"Spearman correlation {correlation:.3f}")
    off_diagonal = ~np.eye(len(classes), dtype=bool)
    titles = "Hops in the hierarchy", "Cosine distance in the network"
    for axes, matrix, title in zip(figure.subplots(1, 2), (hops, cosines), titles, strict=True):
        low, high = np.percentile(matrix[off_diagonal], [0.5, 99.5])
        figure.colorbar(axes.imshow(matrix, "viridis", vmin=low, vmax=high))
        name_axes(axes, classes, title, "class", "class")
    return figure

"""Classify image files, or score a model on a dataset."""

from collections.abc import Iterator

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.prediction import PredictSettings
from tfnoise.storage.tables import format_table

_MOST_LISTED = 20


def describe(result: Result) -> str:
    return _as_table(result["predictions"]) if "predictions" in result else "\n".join(_score_lines(result))


def _as_table(predictions: list[Result]) -> str:
    """A row for each image. Further classes follow in the columns class_2, confidence_2 and so on."""
    tops = [
        [one | {"confidence": round(one["confidence"], 6)} for one in row.get("top_k", [row])] for row in predictions
    ]
    has_names = any(one["name"] != one["class"] for top in tops for one in top)
    columns = ["class", "confidence", *["name"] * has_names]
    ranks = range(2, max(map(len, tops), default=1) + 1)
    header = ["path", *columns, *(f"{column}_{rank}" for rank in ranks for column in columns)]
    rows = (
        [row["path"], *(one[column] for one in top for column in columns)]
        for row, top in zip(predictions, tops, strict=True)
    )
    return format_table(header, rows).removesuffix("\n")


def _score_lines(result: Result) -> Iterator[str]:
    text = "Accuracy on {images:,} {split} images of {dataset}: {accuracy:.2%}".format_map(result)
    narrowed = result["accuracy_among_dataset_classes"]
    yield text if narrowed == result["accuracy"] else f"{text} ({narrowed:.2%} choosing only among its classes)"
    if "top_k" in result:
        yield "Top-{top_k} accuracy: {top_k_accuracy:.2%}".format_map(result)
    yield f"Balanced accuracy, the mean of the classes' recall: {result['balanced_accuracy']:.2%}"
    rows = result["per_class"]
    if len(rows) > _MOST_LISTED:
        yield f"The {_MOST_LISTED} of {len(rows):,} classes with the lowest recall:"
        rows = sorted(rows, key=lambda row: (row["recall"] is None, row["recall"]))[:_MOST_LISTED]
    yield "precision   recall   images  class"
    for row in rows:
        precision, recall = ("-" if row[key] is None else f"{row[key]:.1%}" for key in ("precision", "recall"))
        yield f"{precision:>9} {recall:>8} {row['images']:>8,}  {row['class']}"
    if result["mistakes"]:
        yield f"The mistakes and the confusion matrix: {result['mistakes']}"


COMMAND = Command("predict", __doc__, PredictSettings, api.predict, describe)

if __name__ == "__main__":
    COMMAND.main()

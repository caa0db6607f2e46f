"""Classify image files, or score a model on a dataset."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.prediction import PredictSettings
from tfnoise.storage.tables import format_table


def describe(result: Result) -> str:
    if "predictions" not in result:
        text = "Accuracy on {images:,} {split} images of {dataset}: {accuracy:.2%}".format_map(result)
        narrowed = result["accuracy_among_dataset_classes"]
        return text if narrowed == result["accuracy"] else f"{text} ({narrowed:.2%} choosing only among its classes)"
    rows = [row | {"confidence": round(row["confidence"], 6)} for row in result["predictions"]]
    columns = ["path", "class", "confidence", *(["name"] if any(row["name"] != row["class"] for row in rows) else [])]
    return format_table(columns, ([row[column] for column in columns] for row in rows)).removesuffix("\n")


COMMAND = Command("predict", __doc__, PredictSettings, api.predict, describe)

if __name__ == "__main__":
    COMMAND.main()

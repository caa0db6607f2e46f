"""Write a cleaned dataset from the original images, or a model for ONNX Runtime, LiteRT or Keras."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.settings.export import MODEL_ENDINGS, ExportSettings


def describe(result: Result) -> str:
    return _describe_model(result) if result["format"] in MODEL_ENDINGS else _describe_dataset(result)


def _describe_model(result: Result) -> str:
    check, shape = result["check"], "[batch, {height}, {width}, 3]".format_map(result["resize"])
    images = "of the run's images" if check["are_own"] else "random patterns"
    return (
        f"Wrote {result['out']} ({result['bytes'] / 1e6:.1f} MB)\n"
        f"It takes {shape} in [0, 1], and gives {len(result['classes']):,} scores.\n"
        f"Checked on {check['images']} {images}: the same class for {check['agreement']:.1%}, "
        f"and scores within {check['error']:.1e} of the largest."
    )


def _describe_dataset(result: Result) -> str:
    splits = ", ".join(f"{count:,} {split}" for split, count in result["splits"].items())
    text = f"Wrote {result['images']:,} images ({splits}) of {len(result['classes']):,} classes to {result['out']}"
    changes = "With the labels of {labels}: {relabelled:,} relabelled, {dropped:,} dropped".format_map(result)
    return f"{text}\n{changes}" if result["labels"] else text


COMMAND = Command("export", __doc__, ExportSettings, api.export, describe)

if __name__ == "__main__":
    COMMAND.main()

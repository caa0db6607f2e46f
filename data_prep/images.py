"""Bake images into a dataset of TFRecord shards."""

from tfnoise import api
from tfnoise.cli.command import Command, Result
from tfnoise.runtime.errors import listed
from tfnoise.settings.data import DataSettings


def describe(result: Result) -> str:
    splits, resize = result["splits"], result["resize"]
    return (
        f"Dataset {result['dataset']}, version {result['version']}: {splits['train']:,} training and "
        f"{splits['test']:,} test images at {resize['width']}×{resize['height']} px, "
        f"{len(result['skipped'])} skipped, {result['unlabelled']:,} unlabelled, in {result['folder']}\n"
        f"{len(result['classes'])} classes: {listed(result['classes'], 20)}\n"
        f"Next: tfnoise train {result['dataset_flags']}"
    )


COMMAND = Command("images", __doc__, DataSettings, api.bake_images, describe)

if __name__ == "__main__":
    COMMAND.main()

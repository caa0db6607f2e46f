"""A SavedModel that stands alone."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfnoise.models.classifier import Classifier
from tfnoise.runtime.backend import tf
from tfnoise.storage.files import staged, write_json

DESCRIPTION = Path("assets.extra") / "tfnoise.json"


def export(classifier: Classifier, folder: Path) -> None:
    """`serve` maps [batch, H, W, 3] in [0, 1] to float32 scores, and passes gradients back to its input."""
    blueprint = classifier.blueprint
    images = tf.TensorSpec([None, blueprint.rule.height, blueprint.rule.width, 3], tf.float32, "images")
    module = tf.Module()
    module.weights = [weight.value for weight in classifier.variables]
    module.classes = tf.Variable(blueprint.classes, trainable=False)
    module.serve = tf.function(lambda images: classifier.call(images), input_signature=[images], autograph=False)
    with staged(folder) as stage, plain_path(stage) as place:
        try:
            tf.saved_model.save(module, str(place), signatures=module.serve)
        except tf.errors.OpError as error:
            raise OSError(f"Could not write {folder}: {error.message.splitlines()[0]}") from error
        write_json(place / DESCRIPTION, blueprint.to_json())


@contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """A stand-in for a folder that TensorFlow is to read or, if it is not there yet, to write.

    It takes `[1]` in a path for a pattern, and on Windows it finds no folder whose path is not ASCII.
    """
    if _is_plain(folder):
        yield folder
        return
    homes = (tempfile.gettempdir(), os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA"))
    with tempfile.TemporaryDirectory(dir=next(filter(_is_plain, filter(None, homes)), None)) as home:
        place, is_new = Path(home) / "model", not folder.exists()
        if not is_new:
            shutil.copytree(folder, place)
        yield place
        if is_new:
            shutil.move(place, folder)


def _is_plain(path: Path | str) -> bool:
    return str(path).isascii() and not set("[]*?") & set(str(path))

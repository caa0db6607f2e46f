"""A SavedModel that stands alone."""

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
    module.weights = [weight.value for weight in classifier.weights]
    module.classes = tf.Variable(blueprint.classes, trainable=False)
    module.serve = tf.function(classifier.call, input_signature=[images], autograph=False)
    with staged(folder) as stage:
        try:
            tf.saved_model.save(module, str(stage), signatures=module.serve)
        except tf.errors.OpError as error:
            raise OSError(f"Could not write {folder}: {error.message.splitlines()[0]}") from error
        write_json(stage / DESCRIPTION, blueprint.to_json())

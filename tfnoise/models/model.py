"""Any classifier that can be measured: a run, pretrained weights or a user's own."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.images import ResizeRule
from tfnoise.models.classifier import Classifier, checked_images
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.storage import run_files
from tfnoise.storage.files import fingerprint

Function = Callable[[tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Model:
    function: Function  # `scores`, without its checks
    classes: tuple[str, ...]
    rule: ResizeRule
    classifier: Classifier | None = None  # with features, named blocks and its own loss; a user's model has none
    run: dict[str, Any] | None = None  # what `run.json` says
    path: Path = Path()
    # From images to the outputs of named blocks, or of a `.keras` file's layers; a SavedModel has none.
    activations: Callable[[tf.Tensor], dict[str, tf.Tensor]] | None = None
    has_names: bool = True  # or its classes only count its outputs
    original: Any = None  # a user's Keras model, as it was given

    @classmethod
    def of(cls, classifier: Classifier) -> Model:
        blueprint = classifier.blueprint
        return cls(classifier, blueprint.classes, blueprint.rule, classifier, activations=classifier.activations)

    def scores(self, images: Any) -> tf.Tensor:
        """[N, K] logits in inference mode, from [N, H, W, 3] floats in [0, 1] or uint8."""
        self.require_head()
        if tf.is_symbolic_tensor(images):
            return self.function(images)
        return self.function(checked_images(images))

    @property
    def keras(self) -> Any:
        """As a `keras.Model`."""
        return self.original or self.require_classifier("A Keras model")

    @property
    def run_folder(self) -> Path | None:
        """Also of a run's export, while that lies in it."""
        folder = self.path.parent if self.path.name == run_files.SAVED_MODEL else self.path
        return folder if self.path != Path() and (folder / run_files.DESCRIPTION).exists() else None

    @property
    def stamp(self) -> str:
        """Changes when its weights do."""
        if self.original:
            return fingerprint([zlib.crc32(np.asarray(weight).tobytes()) for weight in self.original.get_weights()])
        paths = [self.path, *self.path.glob("*"), *self.path.glob("variables/*")]
        kinds = (".safetensors", ".keras", ".pb", ".index")
        return fingerprint(sorted((str(path), path.stat().st_mtime_ns) for path in paths if path.suffix in kinds))

    @property
    def seen(self) -> tuple[int, int]:
        return self.classifier.blueprint.seen if self.classifier else (self.rule.height, self.rule.width)

    def require_head(self) -> None:
        if not self.classes:
            raise UserError(
                f"This {self.require_classifier('').blueprint.model} has no head, so it gives features and no scores. "
                "`tfnoise transfer` makes a classifier from it."
            )

    def require_classifier(self, purpose: str) -> Classifier:
        if self.classifier:
            return self.classifier
        if self.run:
            raise UserError(
                f"{purpose} needs the custom layers of {self.path}, and opening a run executes no code. "
                f"If you trust the code of {self.run['model']}, name it again with --plugin=FILE.py. "
                "In Python, give the file, the function or the model as plugin=."
            )
        raise UserError(
            f"{purpose} needs a run or pretrained weights, but {self.path} offers only scores. "
            "For a run, give its folder rather than its saved_model."
        )

"""Every network in every format of `tfnoise export`; or, given runs, each file's size, accuracy and speed."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from timing import hardware, print_table

from tfnoise import api
from tfnoise.data.images import ResizeRule
from tfnoise.exporting.formats import FORMATS
from tfnoise.models.backbones.custom import Custom
from tfnoise.models.backbones.vit import Shape
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.models.subjects import dataset_for
from tfnoise.runtime.backend import keras, tf
from tfnoise.settings.choices import NETWORKS

_FILES = {"ONNX": "model.onnx", "LiteRT": "model.tflite", "LiteRT int8": "int8.tflite", "Keras": "model.keras"}
_CLASSES, _RULE = tuple("abcde"), ResizeRule(40, 48)
_APPLICATIONS = ("MobileNetV2", "MobileNetV3Small", "EfficientNetV2B0", "ConvNeXtTiny", "Xception", "ResNet50V2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*")
    parser.add_argument("--only", nargs="+", help="without runs: the networks to try")
    options = parser.parse_args()
    print(hardware(), "\n")
    if options.runs:
        print_table(["Run", "Format", "MB", "Export, s", "Error", "Same class", "Test accuracy", "Images/s"], [])
        for run in options.runs:
            _measure(run)
        return
    print_table(["Network", *_FILES], [])
    for name, make in _networks().items():
        if name in (options.only or [name]):
            with tempfile.TemporaryDirectory() as folder:
                _settled(make()).save(own := Path(folder) / "own.keras")
                print(f"| {name} | {' | '.join(_error(own, file) for file in _FILES.values())} |", flush=True)


def _networks() -> dict[str, Callable[[], Classifier]]:
    def ours(name: str, codebook: tuple[int, ...] = (), **options: object) -> Callable[[], Classifier]:
        labels = np.random.default_rng(0).uniform(0, 255, (len(_CLASSES), *codebook)) if codebook else None
        return lambda: Classifier(Blueprint(name, _CLASSES, _RULE, **options), labels)  # type: ignore[arg-type]

    def application(name: str) -> Custom:
        make = getattr(keras.applications, name)
        return Custom(lambda shape: make(include_top=False, weights=None, input_shape=shape), (96, 96, 3))

    families = ("dinov2", "clip", "clip_quickgelu")
    return {
        **{name: ours(name) for name in NETWORKS},
        "fast, wide and mirrored": ours("fast", wide=True, mirrors=True, network_size=96),
        "resnet20, shrunk": ours("resnet20", network_size=16),
        "resnet20, grey labels": ours("resnet20", (64, 64, 1)),
        "resnet20, colour labels of 112 px": ours("resnet20", (112, 112, 3)),
        **{name: ours(name, transformer=Shape(name, 128, 24, 14, 7), network_size=56) for name in families},
        **{name: ours(name, custom=application(name)) for name in _APPLICATIONS},
    }


def _settled(classifier: Classifier) -> Classifier:
    """With random weights and unfitted batch norms, a deep network gives every image the same scores."""
    pixels = tf.image.resize(tf.random.stateless_uniform([16, 6, 6, 3], [0, 1], 0, 255), [_RULE.height, _RULE.width])
    classifier.adapt(pixels.numpy().astype(np.uint8))
    for weight in classifier.backbone.weights:
        if weight.name.endswith(("bias", "beta")):  # keeps most ReLUs open, or rounding would grow with each layer
            weight.assign(np.random.default_rng(0).uniform(0.5, 1.5, weight.shape))
    found = classifier.training_outputs(pixels, tf.float32, tf.zeros([2], tf.int64)).statistics
    for name, weight in classifier.batch_statistics().items():
        weight.assign(found[name])
    return classifier


def _error(own: Path, file: str) -> str:
    try:
        return f"{api.export(model_dir=own, out=own.with_name(file), int8='int8' in file)['check']['error']:.0e}"
    except api.UserError as error:
        return f"refused: {str(error).partition(': ')[2].splitlines()[0][:200]}"


def _measure(run: str) -> None:
    model = api.load_model(run)
    test = dataset_for(model, api.DataSettings()).test
    batches = np.array_split(test.pixels(model.rule) / np.float32(255), max(1, len(test) // 8))

    def scored(scores: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, str]:
        scores(batches[0])
        start = time.perf_counter()
        found = np.concatenate([scores(batch) for batch in batches])
        rate = len(test) / (time.perf_counter() - start)
        return found, f"{np.mean(found.argmax(axis=1) == test.labels):.2%} of {len(test)} | {rate:.0f}"

    expected, cells = scored(lambda images: model.scores(images).numpy())
    print(f"| {Path(run).name} | the run, eagerly | | | | | {cells} |", flush=True)
    for name, file in _FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            result = api.export(model_dir=run, out=Path(folder) / file, int8="int8" in file)
            cost = f"{result['bytes'] / 1e6:.1f} | {time.perf_counter() - start:.0f}"
            found, cells = scored(FORMATS[result["format"]].read(Path(result["out"])))
        error, same = np.abs(found - expected).max() / np.abs(expected).max(), found.argmax(1) == expected.argmax(1)
        print(f"| {Path(run).name} | {name} | {cost} | {error:.0e} | {same.mean():.1%} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

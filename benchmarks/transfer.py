"""`tfnoise transfer` beside Keras's `fit` on a frozen base, and beside scikit-learn's logistic regression."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from folders import write_folder
from timing import alone, hardware, print_table

from tfnoise.storage.files import read_json

_SHARE = 0.02
_COUNTS = range(10, 101, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("modes", "folder"))
    parser.add_argument("model_dir", help="for modes, a CIFAR-100 run; for folder, ImageNet weights")
    parser.add_argument("source", help="for modes, CIFAR-10; for folder, CIFAR-100")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    print(hardware(), "\n")
    print_table(["Seed", "Method", "Test accuracy", "Epochs", "Training, s"], [])
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            task = _modes if options.task == "modes" else _folder
            for name, accuracy, epochs, seconds in task(options.model_dir, options.source, seed, Path(folder)):
                print(f"| {seed} | {name} | {accuracy:.2%} | {epochs:g} | {seconds:.1f} |", flush=True)


Row = tuple[str, float, float, float]


def _modes(model_dir: str, source: str, seed: int, folder: Path) -> list[Row]:
    given = {"model_dir": model_dir, "source": source, "seed": seed, "train_fraction": _SHARE}
    rows = [alone(_transfer, mode=mode, run_dir=folder / mode, **given) for mode in ("features", "full", "scratch")]
    rate = read_json(folder / "features" / "metrics.json")["learning_rate"]
    unsearched: Row = alone(_transfer, run_dir=folder / "given", learning_rate=rate, **given)
    return [*rows, ("features, its rate given", *unsearched[1:]), alone(_keras_fit, given, round(rows[0][2]))]


def _folder(model_dir: str, source: str, seed: int, folder: Path) -> list[Row]:
    from tfnoise.data.catalogue import open_dataset
    from tfnoise.settings.data import DataSettings

    dataset = open_dataset(DataSettings(source=source))
    write_folder(folder / "new" / "train", dataset, dataset.train, _COUNTS, seed)
    write_folder(folder / "new" / "test", dataset, dataset.test, [100] * len(_COUNTS), seed)
    given = {"source": folder / "new", "data_dir": folder / "data", "seed": seed}
    return [alone(_transfer, model_dir=model_dir, run_dir=folder / "run", **given), alone(_regression, folder / "run")]


def _transfer(**given: Any) -> Row:
    from tfnoise import api

    metrics = api.transfer(settings := api.TransferSettings(**given))
    epochs = read_json(Path(metrics["run_dir"]) / "run.json")["flags"]["epochs"]
    return settings.mode, metrics["test_accuracy"], epochs, metrics["train_seconds"]


def _keras_fit(given: dict[str, Any], epochs: int) -> Row:
    """The recipe of Keras's guide to transfer learning, on our own layers. It gets the best of three rates by test
    accuracy, and is charged for one."""
    from tfnoise import api
    from tfnoise.data.selection import select
    from tfnoise.runtime.backend import keras

    selection = select(api.TransferSettings(**given))
    classifier = api.load_model(api.ModelSettings(model_dir=given["model_dir"])).require_classifier("The benchmark")
    base = keras.layers.Lambda(classifier.features, output_shape=(classifier.backbone.width,))
    train, test = (examples.pixels() / np.float32(255) for examples in (selection.train, selection.test))
    features = [keras.Sequential([base]).predict(images, 128, verbose=0) for images in (train, test)]

    def fitted(layers: list[keras.Layer], inputs: np.ndarray, rate: float) -> keras.Model:
        keras.utils.set_random_seed(given["seed"])
        model = keras.Sequential([*layers, keras.layers.Dense(len(selection.dataset.classes))])
        model.compile(keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(inputs, selection.train.labels, epochs=epochs, verbose=0)
        return model

    def accuracy(model: keras.Model) -> float:
        return float(np.mean(np.argmax(model.layers[-1](features[1]), axis=1) == selection.test.labels))

    rate = max((1e-3, 3e-3, 1e-2), key=lambda rate: accuracy(fitted([], features[0], rate)))
    started = time.perf_counter()
    model = fitted([base], train, rate)
    seconds = time.perf_counter() - started
    return "Keras fit, frozen base", accuracy(model), epochs, seconds


def _regression(run: Path) -> Row:
    """On the run's own features, with the penalty and whether to standardise chosen by five-fold cross-validation."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    from tfnoise import api
    from tfnoise.models.features import Features
    from tfnoise.models.subjects import dataset_for

    model = api.load_model(api.ModelSettings(model_dir=str(run)))
    dataset, features = dataset_for(model, api.DataSettings()), Features(model.require_classifier("The benchmark"))
    started = time.perf_counter()
    steps = Pipeline([("scale", StandardScaler()), ("fit", LogisticRegression(max_iter=1000))])
    search = GridSearchCV(steps, {"scale__with_std": (False, True), "fit__C": np.logspace(-3, 2, 6)})
    search.fit(features(dataset.train), dataset.train.labels)
    seconds = time.perf_counter() - started
    return "scikit-learn", search.score(features(dataset.test), dataset.test.labels), 0, seconds


if __name__ == "__main__":
    main()

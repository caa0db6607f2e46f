"""`tfnoise transfer` by method, and beside an earlier release, logistic regression and Keras's `fit`."""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from timing import alone, hardware, print_table

from tfnoise.storage.files import read_json

_SHARE, _FOLDS = 0.02, 5
_NOISES: dict[str, dict[str, Any]] = {"Clean": {}, "40% symmetric": {"noise": "symmetric", "noise_rate": 0.4}}
_ROOT = Path(__file__).resolve().parent.parent
Row = tuple[str, float, float, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = parser.add_subparsers(dest="task", required=True)
    folds = tasks.add_parser("folds", help="the default command on five folds, so that each image is tested once")
    folds.add_argument("sources", nargs="+", type=Path, help="folders of class folders")
    folds.add_argument("--release", type=Path, required=True, help="a checkout of the release to compare with")
    folds.add_argument("--work_dir", type=Path, required=True, help="keeps the runs, so that the benchmark resumes")
    folds.add_argument("--count", type=int, default=_FOLDS, help="of the folds to run")
    modes = tasks.add_parser("modes", help="the three modes, from a run to a small share of another dataset")
    modes.add_argument("model_dir", help="a CIFAR-100 run")
    modes.add_argument("source", help="CIFAR-10")
    modes.add_argument("--seeds", nargs="+", type=int, default=[0])
    methods = tasks.add_parser("methods", help="methods for wrong labels, on clean and on noisy ones")
    methods.add_argument("sources", nargs="+", type=Path)
    methods.add_argument("--methods", nargs="+", default=["plain", "robust"])
    methods.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args()
    print(hardware(), "\n")
    if options.task == "methods":
        return _methods(options.sources, options.methods, options.seeds)
    if options.task == "folds":
        print_table(["Folder", "Method", "Accuracy", "Wrong", "By fold", "The default's lead"], [])
        for source in options.sources:
            _compare(source, options.release.resolve(), options.work_dir.resolve() / source.name, options.count)
        return
    print_table(["Seed", "Method", "Test accuracy", "Epochs", "Training, s"], [])
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            for name, accuracy, epochs, seconds in _modes(options.model_dir, options.source, seed, Path(folder)):
                print(f"| {seed} | {name} | {accuracy:.2%} | {epochs:g} | {seconds:.1f} |", flush=True)


def _methods(sources: list[Path], methods: list[str], seeds: list[int]) -> None:
    from tfnoise import api

    def accuracy(source: Path, **given: Any) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return api.transfer(source=source, run_dir=folder, **given)["test_accuracy"]

    print_table(["Data", "Method", *_NOISES], [])
    for source, method in itertools.product(sources, methods):
        found = [[accuracy(source, method=method, seed=seed, **noise) for seed in seeds] for noise in _NOISES.values()]
        cells = (f"{np.mean(one):.1%} ({min(one):.1%} to {max(one):.1%})" for one in found)
        print(f"| {source.name} | {method} | {' | '.join(cells)} |", flush=True)


def _compare(source: Path, release: Path, work: Path, count: int) -> None:
    folds = _write_folds(source, work)[:count]
    earlier = [_command(release, fold, work / "earlier") for fold in folds]
    runs = [_command(_ROOT, fold, work / "today") for fold in folds]
    default, images = (np.array([run[key] for run in runs]) for key in ("test_accuracy", "test_images"))
    for name, accuracies in (
        ("Default", default),
        ("The earlier release's default", np.array([run["test_accuracy"] for run in earlier])),
        ("Logistic regression", np.array(alone(_regressions, [run["run_dir"] for run in runs]))),
    ):
        lead, wrong = 100 * (default - accuracies), (1 - accuracies) @ images
        cells = (
            f"{1 - wrong / images.sum():.2%} | {wrong:.0f} of {images.sum():,}",
            " ".join(f"{100 * one:.1f}" for one in accuracies),
            "" if accuracies is default else f"{lead.mean():+.2f}",
        )
        print(f"| {source.name} | {name} | {' | '.join(cells)} |", flush=True)


def _write_folds(source: Path, work: Path) -> list[Path]:
    """Each as a source with its own splits, which every release then shares."""
    random = np.random.default_rng(0)
    images = [one for name in sorted(source.iterdir()) for one in random.permutation(np.array(sorted(name.iterdir())))]
    folds = [work / f"fold{fold}" for fold in range(_FOLDS)]
    for fold, root in enumerate(folds):
        for number, image in enumerate(images):
            folder = root / ("test" if number % _FOLDS == fold else "train") / image.parent.name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy2(image, folder)
    return folds


def _command(checkout: Path, fold: Path, work: Path) -> dict[str, Any]:
    """That checkout's `transfer`, with no flags but those for its folders."""
    run = work / "runs" / fold.name
    if not (run / "metrics.json").exists():
        flags = f"--source={fold}", f"--data_dir={work / 'data'}", f"--run_dir={run}"
        environment = os.environ | {"PYTHONPATH": str(checkout)}
        command = [sys.executable, "-m", "tfnoise.transfer", *flags]
        subprocess.run(command, cwd=checkout, env=environment, stdout=sys.stderr, check=True)
    return read_json(run / "metrics.json")


def _regressions(runs: list[str]) -> list[float]:
    """On each run's own features. Five-fold cross-validation chooses the penalty, and whether to standardise."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from tfnoise import api
    from tfnoise.models.features import Features
    from tfnoise.models.subjects import dataset_for

    def accuracy(run: str) -> float:
        model = api.load_model(run)
        dataset = dataset_for(model, api.DataSettings())
        features = Features(model.require_classifier("The benchmark"), dataset)
        train, fits = features(dataset.train), []
        for with_std in (False, True):
            search = LogisticRegressionCV(
                Cs=np.logspace(-3, 2, 6), l1_ratios=(0,), scoring="accuracy", max_iter=1000, use_legacy_attributes=False
            )
            fit = make_pipeline(StandardScaler(with_std=with_std), search).fit(train, dataset.train.labels)
            fits.append((search.scores_.mean(axis=0).max(), with_std, fit))
        return max(fits)[2].score(features(dataset.test), dataset.test.labels)

    with threadpool_limits(1):  # these products are too small to share
        return [accuracy(run) for run in runs]


def _modes(model_dir: str, source: str, seed: int, folder: Path) -> list[Row]:
    given = {"model_dir": model_dir, "source": source, "seed": seed, "train_fraction": _SHARE}
    rows = [alone(_transfer, mode=mode, run_dir=folder / mode, **given) for mode in ("features", "full", "scratch")]
    rate = read_json(folder / "features" / "metrics.json")["learning_rate"]
    unsearched: Row = alone(_transfer, run_dir=folder / "given", learning_rate=rate, **given)
    return [*rows, ("features, its rate given", *unsearched[1:]), alone(_keras_fit, given, round(rows[0][2]))]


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


if __name__ == "__main__":
    main()

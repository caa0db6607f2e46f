"""`tfnoise audit` beside cleanlab on five folds of `fast`, on simulated annotators, and on a small folder."""

import argparse
import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from folders import write_folder
from timing import alone, hardware, print_table

from tfnoise.audit import COMMAND
from tfnoise.cli.command import share
from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Examples
from tfnoise.data.selection import select
from tfnoise.labels.noise import corrupt
from tfnoise.labels.noise_models import noise_model
from tfnoise.settings.data import LabelSettings, NoiseSettings
from tfnoise.settings.probes import AuditSettings
from tfnoise.settings.training import TrainSettings
from tfnoise.storage.tables import read_table, write_table

_FOLDS = 5
_ANNOTATORS, _GUESSERS, _ERROR_RATE = 20, 5, 0.2
_COUNTS = (200, 180, 150, 120, 100, 80, 60, 50, 35, 25)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tfnoise audit.", allow_abbrev=False)
    parser.add_argument("task", choices=("ours", "cleanlab", "both", "annotators", "folder"))
    options, rest = parser.parse_known_args()
    settings, _ = COMMAND.parse(rest)
    print(hardware(), "\n")
    if options.task == "annotators":
        return annotators(settings)
    print_table(
        ["Method", "AUROC", "F1", "Precision", "Recall", "Flagged", "Noise: estimated", "True", "Careless", "Seconds"],
        [],
    )
    if options.task == "folder":
        return folder(settings)
    train = select(settings.recast(TrainSettings)).train
    for name, method in (("ours", _ours), ("cleanlab", _cleanlab)):
        if options.task in (name, "both"):
            _print_row(name, train.labels != train.clean, *alone(method, settings, train.ids))


Findings = tuple[np.ndarray, np.ndarray, dict[str, Any]]  # a score and a flag for each image, and the estimates


def _print_row(name: str, is_wrong: np.ndarray, scores: np.ndarray, flags: np.ndarray, about: dict[str, Any]) -> None:
    from sklearn.metrics import precision_recall_fscore_support, roc_auc_score

    precision, recall, f1, _ = precision_recall_fscore_support(is_wrong, flags, average="binary", zero_division=0)
    ranking = [
        f"{one:.4f}" if is_wrong.any() else "" for one in (is_wrong.any() and roc_auc_score(is_wrong, scores), f1)
    ]
    shares = precision, recall, flags.mean(), about["estimated_noise_rate"], is_wrong.mean(), about["careless_share"]
    cells = [name, *ranking, *("" if one is None else f"{one:.1%}" for one in shares), f"{about['seconds']:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def _ours(settings: AuditSettings, ids: np.ndarray) -> Findings:
    from tfnoise import api

    started = time.perf_counter()
    result = api.audit(settings)
    result["seconds"] = time.perf_counter() - started
    columns = read_table(Path(result["issues"]), {name: (name,) for name in ("id", "score", "flagged")}).columns
    places = {image: row for row, image in enumerate(columns["id"])}
    rows = [places[image] for image in ids]
    return np.array(columns["score"], float)[rows], np.array(columns["flagged"], int)[rows] == 1, result


def _cleanlab(settings: AuditSettings, ids: np.ndarray) -> Findings:
    """With its defaults. It judges no test images, and is charged for no export."""
    from cleanlab.count import num_label_issues
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    from tfnoise.checks.confidence import softmax
    from tfnoise.training.devices import choose_devices
    from tfnoise.training.trainer import Trainer

    started, training = time.perf_counter(), settings.recast(TrainSettings, robust=False)
    selection = select(training)
    train: Examples = selection.train
    folds, chances = (
        np.random.default_rng(0).permutation(len(train)) % _FOLDS,
        np.zeros((len(train), len(selection.dataset.classes))),
    )
    trainer = Trainer.of(training, dataclasses.replace(selection, train=train[folds != 0]), choose_devices())
    trainer.build()
    for fold in range(_FOLDS):
        with trainer.fitted(train[folds != fold], f"Fold {fold + 1}"):
            chances[folds == fold] = softmax(trainer.scores(train[folds == fold]))
    flags = find_label_issues(train.labels, chances, n_jobs=1)
    about = {"estimated_noise_rate": num_label_issues(train.labels, chances) / len(train), "careless_share": None}
    return -get_label_quality_scores(train.labels, chances), flags, about | {"seconds": time.perf_counter() - started}


def annotators(settings: AuditSettings) -> None:
    """All err equally often. Five guess; the others confuse classes within a WordNet cluster."""
    from tfnoise import api

    dataset = open_dataset(settings)
    train, owners = dataset.train, np.random.default_rng(0).integers(_ANNOTATORS, size=len(dataset.train))
    guessed, confused = (
        corrupt(
            train.ids,
            train.labels,
            noise_model(NoiseSettings(noise=kind, noise_rate=_ERROR_RATE), dataset.classes).matrix,
            0,
        )
        for kind in ("uniform", "wordnet")
    )
    labels = np.array(dataset.classes)[np.where(owners < _GUESSERS, guessed, confused)]
    names = [f"{'guesser' if owner < _GUESSERS else 'honest'}-{owner}" for owner in owners]
    with tempfile.TemporaryDirectory() as scratch:
        write_table(
            file := Path(scratch) / "annotators.csv",
            ("id", "label", "annotator"),
            zip(train.ids, labels, names, strict=True),
        )
        stored = api.make_labels(settings.recast(LabelSettings, import_csv=file))["labels"]
        rows = api.audit(dataclasses.replace(settings, labels=stored))["annotators"]
    cells = [(row["annotator"], f"{row['noise_rate']:.1%}", share(row, "careless_rate")) for row in rows]
    print_table(["Annotator", "Wrong", "Guessed"], cells)


def folder(settings: AuditSettings) -> None:
    """Writes 1,000 images of CIFAR-100, a tenth in the wrong folder, to ./noisy-folder-SEED, and audits that."""
    dataset, root = open_dataset(settings), Path(f"noisy-folder-{settings.seed}")
    wrong = write_folder(root, dataset, dataset.train, _COUNTS, settings.seed, wrong_share=0.1)
    ids = np.array([path.relative_to(root).as_posix() for path in root.glob("*/*.png")])
    _print_row(
        "ours", np.isin(ids, list(wrong)), *_ours(dataclasses.replace(settings, source=str(root), dataset=None), ids)
    )


if __name__ == "__main__":
    main()

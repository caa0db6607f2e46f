"""How well `tfnoise audit` finds wrong labels, beside cleanlab on the same features.

DATA is a folder with cifar-10-batches-bin, cifar-100-binary, cifar10n.csv, cifar100n.csv, coffee and cartons. The
audit's settings were chosen on CIFAR's even ids, so only the odd ids are scored.
"""

import argparse
import csv
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import hardware, print_table

from tfnoise import api
from tfnoise.labels.noise import count_pairs

CIFARS = {"cifar10": "cifar-10-batches-bin", "cifar100": "cifar-100-binary"}
SOURCES = CIFARS | {"coffee": "coffee", "cartons": "cartons"}
PEOPLE = (("cifar10", "aggregate"), ("cifar10", "worst"), ("cifar100", "label"))
_STRONG, _MANY = 0.95, 1000
_TRIES = 100  # for each draw that must be large enough


class Case(NamedTuple):
    name: str
    features: np.ndarray
    truth: np.ndarray
    labels: np.ndarray
    scored: slice = slice(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("real", "cleanlab", "draws", "people", "reviewer"))
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--least_images", type=int, default=0, help="skip smaller draws")
    parser.add_argument(
        "--sets", nargs="+", choices=SOURCES, default=list(SOURCES), help="to audit; `people` takes only CIFAR-100N"
    )
    options = parser.parse_args()
    print(hardware(), "\n")
    if options.task in ("draws", "people"):
        cases = _draws(options.data, options.sets) if options.task == "draws" else _peoples_draws(options.data)
        return draws(cases, options.draws, options.least_images)
    if options.task == "reviewer":
        return reviewer(options.data)
    print_table(["Labels", "AUROC", "F1", "Estimated noise", "95% interval", "True noise"], [])
    for case in _real_cases(options.data, options.sets):
        _print_row(case, *(_ours if options.task == "real" else _cleanlab)(case))


@functools.cache
def features_of(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    """With the true classes. Of CIFAR, the training images. Features are cached, so only a first call is slow."""
    from tfnoise.models.features import dataset_features
    from tfnoise.settings.base import DINOV2_WEIGHTS

    dataset, model = api.open_dataset(data / SOURCES[name]), api.load_model(DINOV2_WEIGHTS)
    examples = dataset.train if name in CIFARS else dataset.examples
    return dataset_features(model.keras, dataset)(examples), examples.labels.astype(int)


def _peoples(data: Path, name: str, column: str) -> Case:
    with (data / f"{name}n.csv").open() as file:
        labels = np.array([int(row[column]) for row in csv.DictReader(file)])
    return Case(f"{name}n {column}", *features_of(data, name), labels, slice(1, None, 2))


def _real_cases(data: Path, sets: list[str]) -> Iterator[Case]:
    yield from (_peoples(data, name, column) for name, column in PEOPLE if name in sets)
    for name, seed in ((name, seed) for name in sets if name not in CIFARS for seed in range(3)):
        features, truth = features_of(data, name)
        yield Case(f"{name}, seed {seed}", features, truth, _misplaced(truth, 0.1, np.random.default_rng(seed)))
    for name in sets:
        features, truth = features_of(data, name)
        yield Case(f"{name}, clean", features, truth, truth)


def _misplaced(truth: np.ndarray, rate: float, random: np.random.Generator, to_next: bool = False) -> np.ndarray:
    labels, classes = truth.copy(), truth.max() + 1
    rows = random.permutation(len(truth))[: round(rate * len(truth))]
    labels[rows] = (truth[rows] + (1 if to_next else random.integers(1, classes, len(rows)))) % classes
    return labels


Found = tuple[np.ndarray, np.ndarray, float, tuple[float, ...]]  # scores, flags, the rate and any interval


def _ours(case: Case) -> Found:
    found = api.find_issues(case.labels, features=case.features)
    return found.score, found.flagged, found.noise_rate, found.noise_rate_interval


def _cleanlab(case: Case) -> Found:
    """Its defaults, on five folds of logistic regression. Unit length suits that better than the raw features."""
    from cleanlab.count import num_label_issues
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    chances = cross_validated(case.features, case.labels)
    rate = num_label_issues(case.labels, chances) / len(chances)
    return -get_label_quality_scores(case.labels, chances), find_label_issues(case.labels, chances, n_jobs=1), rate, ()


def cross_validated(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    model = LogisticRegression(C=10, max_iter=200)
    return cross_val_predict(model, normalize(features - features.mean(axis=0)), labels, cv=5, method="predict_proba")


def _print_row(case: Case, scores: np.ndarray, flags: np.ndarray, rate: float, interval: tuple[float, ...]) -> None:
    from sklearn.metrics import f1_score, roc_auc_score

    is_wrong, rows = case.labels != case.truth, case.scored
    ranking = ["", f"{flags.mean():.1%} flagged"]
    if is_wrong.any():
        ranking = [f"{roc_auc_score(is_wrong[rows], scores[rows]):.3f}", f"{f1_score(is_wrong[rows], flags[rows]):.3f}"]
    cells = [
        case.name,
        *ranking,
        f"{rate:.1%}",
        " to ".join(f"{end:.1%}" for end in interval),
        f"{is_wrong.mean():.1%}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def _some_of_each(
    truth: np.ndarray, classes: np.ndarray, is_open: np.ndarray, random: np.random.Generator
) -> list[np.ndarray]:
    counts = np.exp(random.uniform(np.log(10), np.log(300), len(classes))).round().astype(int)
    return [
        random.permutation(np.flatnonzero((truth == one) & is_open))[:count]
        for one, count in zip(classes, counts, strict=True)
    ]


def _draws(data: Path, sets: list[str]) -> Iterator[Case]:
    return (_draw(data, name, seed) for seed, name in enumerate(itertools.cycle(sets)))


def _draw(data: Path, name: str, seed: int) -> Case:
    """2 to 30 classes of 10 to 300 images, a quarter of them clean. Half have a judge that is weakened on purpose."""
    random = np.random.default_rng([seed, 1])
    features, truth = features_of(data, name)
    is_open = np.arange(len(truth)) % 2 == 1 if name in CIFARS else np.ones(len(truth), bool)
    classes = random.permutation(truth.max() + 1)[: round(np.exp(random.uniform(np.log(2), np.log(30))))]
    rows = _some_of_each(truth, classes, is_open, random)
    features, truth = features[np.concatenate(rows)], np.repeat(np.arange(len(rows)), list(map(len, rows)))
    if random.random() < 0.5:
        features = features @ random.normal(size=(features.shape[1], random.choice([8, 16, 32, 64])))
    rate = 0 if random.random() < 0.25 else random.uniform(0, 0.4)
    return Case(name, features, truth, _misplaced(truth, rate, random, to_next=random.random() < 0.25))


def _peoples_draws(data: Path) -> Iterator[Case]:
    """CIFAR-100N's own labels, among a class and the 3 to 24 that people most confuse with it."""
    name, features, truth, labels, _ = _peoples(data, *PEOPLE[-1])
    pairs = count_pairs(truth, labels, truth.max() + 1)
    for seed in itertools.count():
        random = np.random.default_rng([seed, 2])
        classes = np.argsort(-random.choice(pairs + pairs.T))[: random.integers(4, 26)]
        is_open = (np.arange(len(truth)) % 2 == 1) & np.isin(labels, classes)
        rows = np.concatenate(_some_of_each(truth, classes, is_open, random))
        given = np.unique(labels[rows])
        rows = rows[np.isin(truth[rows], given)]
        yield Case(name, features[rows], *np.searchsorted(given, [truth[rows], labels[rows]]))


def draws(cases: Iterator[Case], count: int, least_images: int) -> None:
    rows, cases = [], itertools.islice(cases, _TRIES * count)
    for case in itertools.islice((case for case in cases if len(case.truth) >= least_images), count):
        found = api.find_issues(case.labels, features=case.features)
        accuracy = np.mean(found.probabilities.argmax(axis=1) == case.truth)
        rate = np.mean(case.labels != case.truth)
        rows.append(
            (rate, found.noise_rate, *found.noise_rate_interval, found.flagged.mean(), accuracy, len(case.truth))
        )
    if len(rows) < count:
        raise SystemExit(f"Only {len(rows)} of {_TRIES * count:,} draws have {least_images:,} images. Ask for fewer.")
    rate, estimate, low, high, flagged, accuracy, images = np.array(rows).T
    kinds = {
        "All": images > 0,
        f"Judge right on {_STRONG:.0%}, {_MANY:,} images or more": (accuracy >= _STRONG) & (images >= _MANY),
        "Judge right on under 70%": accuracy < 0.7,
        "Clean": rate == 0,
    }
    columns = (low <= rate) & (rate <= high), high - low, np.abs(estimate - rate), flagged
    print_table(
        ["Draws", "Count", "Covered", "Mean width", "Mean error", "Mean flagged", "Widest"],
        [
            (name, mask.sum(), *(f"{one[mask].mean():.1%}" for one in columns), f"{(high - low)[mask].max():.1%}")
            for name, mask in kinds.items()
            if mask.any()
        ],
    )


def reviewer(data: Path) -> None:
    """Someone who is always right checks CIFAR-10N's `aggregate` in the page's order, which is renewed as they go."""
    from tfnoise.checks.estimation import rivals
    from tfnoise.checks.neighbours import nearest, unit_length
    from tfnoise.checks.reranking import rerank

    case, marks, step = _peoples(data, "cifar10", "aggregate"), (1000, 2000, 3000, 4000, 5000, 7500, 10_000), 250
    found, neighbours = api.find_issues(case.labels, features=case.features), nearest(unit_length(case.features)).rows
    suggested, checked = rivals(found.beliefs, case.labels), np.zeros(0, int)
    while len(checked) < marks[-1]:
        score = rerank(case.labels, found.score, suggested, neighbours, checked, case.truth[checked])
        checked = np.append(checked, np.argsort(-score)[:step])
    orders = {"Fixed": np.argsort(-found.score), "Re-ranked": checked}
    is_wrong = case.labels != case.truth
    print_table(
        [f"Found of {is_wrong.sum():,}, after", *(f"{mark:,}" for mark in marks)],
        [(name, *(f"{is_wrong[order[:mark]].sum():,}" for mark in marks)) for name, order in orders.items()],
    )


if __name__ == "__main__":
    main()

"""The consensus of several labels beside majority vote and cleanlab's CROWDLAB, and the rates of annotators.

consensus   CIFAR-10N's three random columns: --source=cifar-10-batches-bin --table=cifar10n.csv
annotators  CIFAR-100N's annotators: --source=cifar-100-binary --table=cifar100n.csv
careless    the careless share of uniform and of WordNet noise, on a tenth of --source=cifar-100-binary or the like
speed       100,000 simulated images of 100 classes, each with three of 1,000 annotators' votes

Real labels are scored on the odd ids. Settings were chosen on the even ones and on simulated votes.
"""

import argparse
import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np
from timing import hardware, print_table

from tfnoise import api
from tfnoise.checks.annotators import careless_rate, rate_annotators
from tfnoise.checks.confidence import softmax
from tfnoise.checks.votes import Votes, consensus
from tfnoise.data.people.voting import poll_of
from tfnoise.data.selection import Selection, select
from tfnoise.probes.audit.annotators import Crowd, weigh_annotators
from tfnoise.settings.data import CodebookSettings

_WEIGHTS = "hf:facebook/dinov2-small"
_LEAST_LABELS, _NOISE_RATE, _WEAK_WIDTH = 50, 0.2, 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("consensus", "annotators", "careless", "speed"))
    parser.add_argument("--source")
    parser.add_argument("--table", type=Path)
    parser.add_argument("--data_dir")
    options = parser.parse_args()
    print(hardware(), "\n")
    data = {"source": options.source, "data_dir": options.data_dir}
    if options.task == "speed":
        return speed()
    if options.task == "careless":
        return careless(data)
    column = "random1,random2,random3" if options.task == "consensus" else None
    name = api.make_labels(**data, import_csv=options.table, column=column)["labels"]
    (beside_crowdlab if column else annotators)(select(CodebookSettings(**data, labels=name)))


def _features(selection: Selection) -> np.ndarray:
    from tfnoise.models.features import dataset_features

    classifier = api.load_model(_WEIGHTS).classifier
    assert classifier
    return dataset_features(classifier, selection.dataset)(selection.train)


def _audit(selection: Selection, features: np.ndarray) -> tuple[Crowd, np.ndarray]:
    """Of the training images alone, as the test images have the true labels. Also the judge's own opinion."""
    found = api.find_issues(selection.train.labels, features=features)
    training = dataclasses.replace(selection, test=selection.test[:0])
    return weigh_annotators(training, found.probabilities, found.beliefs), found.probabilities


def beside_crowdlab(selection: Selection) -> None:
    from cleanlab.multiannotator import get_label_quality_multiannotator
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import normalize

    train, features, poll = selection.train, _features(selection), poll_of(selection.dataset, selection.label_set)
    assert poll
    table = np.full((len(train), len(poll.names)), np.nan)
    table[poll.votes.images, poll.votes.annotators] = poll.votes.labels

    def crowdlab(probabilities: np.ndarray) -> np.ndarray:
        found = get_label_quality_multiannotator(
            table, probabilities, return_detailed_quality=False, return_annotator_stats=False, verbose=False
        )
        return found["label_quality"]["consensus_label"].to_numpy()

    crowd, judged = _audit(selection, features)
    scaled = normalize(features - features.mean(axis=0))
    logistic = cross_val_predict(LogisticRegression(max_iter=500), scaled, train.labels, method="predict_proba")
    answers = {
        "Majority vote": train.labels,
        "CROWDLAB, logistic regression": crowdlab(logistic),
        "CROWDLAB, our judge": crowdlab(judged),
        "Our judge alone": judged.argmax(axis=1),
        "Our consensus": crowd.beliefs.argmax(axis=1),
    }
    is_odd = train.ids.astype(int) % 2 == 1
    errors = {name: (labels != train.clean)[is_odd] for name, labels in answers.items()}
    print_table(
        ["Labels", "Wrong", "Share"], [(name, f"{one.sum():,}", f"{one.mean():.2%}") for name, one in errors.items()]
    )
    print(f"\nIts confidence expects {1 - crowd.beliefs.max(axis=1)[is_odd].mean():.2%} to be wrong.")


def annotators(selection: Selection) -> None:
    from scipy.stats import spearmanr

    train, poll = selection.train, poll_of(selection.dataset, selection.label_set)
    assert poll
    rows = {row["annotator"]: row for row in _audit(selection, _features(selection))[0].annotators}
    images, owners, labels = poll.votes.where(poll.votes.images < len(train))  # a few have copies among the test images
    counts, is_wrong = np.bincount(owners), labels != train.clean[images]
    true, is_odd = (
        np.bincount(owners, is_wrong) / counts,
        np.array([int(name.lstrip("w")) % 2 == 1 for name in poll.names]),
    )
    estimates, intervals = (
        np.array([rows[name][key] for name in poll.names]) for key in ("noise_rate", "noise_rate_interval")
    )
    covers = (intervals[:, 0] <= true) & (true <= intervals[:, 1])
    cells = []
    for name, some in (("Odd ids", is_odd & (counts >= _LEAST_LABELS)), ("All", counts >= _LEAST_LABELS)):
        correlation, gap = spearmanr(estimates[some], true[some]).statistic, np.abs(estimates - true)[some].mean()
        cells.append((name, some.sum(), f"{correlation:.3f}", f"{gap:.1%}", f"{covers[some].mean():.0%}"))
    print_table(["Annotators", "Count", "Rank correlation", "Mean error", "Intervals that cover"], cells)


def careless(data: dict[str, Any]) -> None:
    """The weak judge sees only a few random directions of the features."""
    cells = []
    for noise in ("uniform", "wordnet"):
        selection = select(CodebookSettings(**data, noise=noise, noise_rate=_NOISE_RATE, train_fraction=0.1))
        features = _features(selection)
        few = features @ np.random.default_rng(0).normal(size=(features.shape[1], _WEAK_WIDTH)).astype(np.float32)
        for crowd, judged in (_audit(selection, one) for one in (features, few)):
            accuracy = np.mean(judged.argmax(axis=1) == selection.train.clean)
            cells.append((noise, f"{accuracy:.0%}", f"{crowd.careless_rate:.1%}", f"{crowd.careless_share:.0%}"))
    print_table([f"Noise at {_NOISE_RATE:.0%}", "Judge's accuracy", "Careless rate", "Careless share"], cells)


def speed(count: int = 100_000, classes: int = 100, people: int = 1000) -> None:
    random = np.random.default_rng(0)
    truth, images = random.integers(classes, size=count), np.repeat(np.arange(count), 3)
    probabilities = softmax(4 * (random.normal(size=(count, classes)) + 4 * np.eye(classes)[truth]))
    owners = (random.integers(people, size=count)[images] + np.tile([0, 1, 2], count)) % people
    guesses = random.random(len(images)) < random.uniform(0, 0.6, people)[owners]
    votes = Votes(images, owners, np.where(guesses, random.integers(classes, size=len(images)), truth[images]))
    started = time.perf_counter()
    rate_annotators(votes, probabilities, *consensus(votes, probabilities))
    careless_rate(votes.labels[::3], probabilities, 1)
    print(f"The consensus and all the rates took {time.perf_counter() - started:.1f} s.")


if __name__ == "__main__":
    main()

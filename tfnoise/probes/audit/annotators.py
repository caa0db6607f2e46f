"""What an audit says about the people who gave the labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.checks.annotators import Rates, careless_rate, rate_annotators
from tfnoise.checks.votes import consensus
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_lookup import open_stored
from tfnoise.data.label_sets import DROPPED, LabelSet
from tfnoise.data.people.reading import label_words
from tfnoise.data.people.voting import Poll, poll_of, state_of
from tfnoise.data.selection import Selection
from tfnoise.storage.tables import write_table

CONSENSUS = "consensus.csv"
_LEAST_RATE = 0.01  # below this there is too little noise to split


@dataclass(frozen=True)
class Crowd:
    annotators: list[dict[str, Any]]  # the worst first
    careless_rate: float | None  # of the training labels in use
    careless_share: float | None  # of the wrong ones among those
    beliefs: np.ndarray  # [N, K]: the chance that each class is the true one
    votes: np.ndarray | None  # [N]: how many votes each belief rests on, if any image has several


def weigh_annotators(selection: Selection, probabilities: np.ndarray, beliefs: np.ndarray) -> Crowd:
    """Both arrays are [N, K] chances of the true class, for the training images and then the test images.

    `probabilities` go by the picture alone, and `beliefs` also by the label in use.
    """
    dataset, examples, training = selection.dataset, selection.train + selection.test, len(selection.train)
    rows, counts = [], None
    if poll := _poll(dataset, selection.label_set):
        places = np.full(len(dataset.examples), -1)
        places[examples.row] = np.arange(len(examples))
        votes = poll.votes._replace(images=places[poll.votes.images])
        votes = votes.where((votes.images >= 0) & (votes.labels != DROPPED))
        voters, numbers = np.unique(votes.annotators, return_inverse=True)
        votes, usual = votes._replace(annotators=numbers), None
        weighed = beliefs
        if poll.has_several and len(voters):
            weighed, usual = consensus(votes, probabilities)
            counts = np.bincount(votes.images, minlength=len(examples)) * poll.is_open[examples.row]
            beliefs = np.where(counts[:, None] > 0, weighed, beliefs)
        if len(voters):
            rates = rate_annotators(votes, probabilities, weighed, usual)
            rows = _rows(poll.names[voters], np.bincount(numbers), *rates)
    labels = selection.train.labels
    wrong = float(np.clip(1 - beliefs[np.arange(training), labels].mean(dtype=np.float64), 0, 1))
    careless = careless_rate(labels, probabilities[:training], wrong)
    share = None if careless is None or wrong < _LEAST_RATE else careless / wrong
    return Crowd(rows, careless, share, beliefs, counts)


def write_consensus(path: Path, selection: Selection, crowd: Crowd) -> None:
    """The label set with each vote's likeliest class in place of its majority, as a table that can be imported."""
    examples, label_set = selection.train + selection.test, selection.label_set
    counts = np.zeros(len(examples), int) if crowd.votes is None else crowd.votes
    labels = np.where(counts > 0, crowd.beliefs.argmax(axis=1), examples.labels)
    confidences = crowd.beliefs[np.arange(len(examples)), labels].astype(np.float64).round(4)
    found = dict(
        zip(examples.ids, zip(labels.tolist(), confidences.tolist(), counts.tolist(), strict=True), strict=True)
    )
    listed = zip(label_set.ids, label_set.labels.tolist(), strict=True) if label_set else ()
    rows = ((image, *found.get(image, (label, "", ""))) for image, label in listed)
    words = label_words(selection.dataset.classes)
    write_table(
        path, ("id", "label", "confidence", "votes"), ((image, words[label], *rest) for image, label, *rest in rows)
    )


def _poll(dataset: Dataset, label_set: LabelSet | None) -> Poll | None:
    """A review of a set of votes has the last word on its own images, and leaves the others to the votes."""
    state = label_set and state_of(dataset, label_set)
    if state and (base := state.about.get("base")):
        poll = poll_of(dataset, open_stored(dataset, base))
        if poll and poll.has_several:
            return poll._replace(is_open=poll.is_open & ~state.decisions.on(dataset)[0].is_listed)
    return poll_of(dataset, label_set)


def _rows(names: np.ndarray, counts: np.ndarray, noise: Rates, careless: Rates | None) -> list[dict[str, Any]]:
    """Ranked by the intervals' lower ends, so that a few labels convict no one. A guess counts in both."""
    least = noise.intervals[:, 0] + (careless.intervals[:, 0] if careless else 0)
    return [
        {
            "annotator": names[row],
            "labels": int(counts[row]),
            "noise_rate": float(noise.estimates[row]),
            "noise_rate_interval": noise.intervals[row].tolist(),
            "careless_rate": float(careless.estimates[row]) if careless else None,
            "careless_rate_interval": careless.intervals[row].tolist() if careless else None,
        }
        for row in np.lexsort((-noise.estimates, -least))
        if names[row]
    ]

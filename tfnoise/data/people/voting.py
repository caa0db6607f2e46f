"""Several people's labels for one picture. Each picture's row of decisions keeps them all, and has the majority's."""

import itertools
import json
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tfnoise.checks.votes import Votes, majority
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import DROPPED, LabelSet
from tfnoise.data.people.decisions import DROP, UNDECIDED, Decisions, verdicts
from tfnoise.data.people.store import State, find_state
from tfnoise.data.pictures import follow
from tfnoise.labels.draws import uniform_by_key


class Poll(NamedTuple):
    """Who gave which label to a dataset's images, which are numbered by their rows in it."""

    votes: Votes  # by image, then by annotator. A label may be DROPPED
    names: np.ndarray  # of the annotators, sorted. One may be blank
    is_open: np.ndarray  # for each image: whether its label is the outcome of its votes, and not a later word

    @property
    def has_several(self) -> bool:
        return bool(np.any(np.diff(self.votes.images) == 0))


def state_of(dataset: Dataset, label_set: LabelSet) -> State | None:
    """The one that a set of people's labels was read from."""
    return find_state(dataset, label_set.name, number) if (number := label_set.about.get("state")) else None


def poll_of(dataset: Dataset, label_set: LabelSet | None) -> Poll | None:
    """None if the set names no annotators. A vote for a class that is gone is left out."""
    if label_set is None:
        return None
    count, state = len(dataset.examples), state_of(dataset, label_set)
    if state and any(state.decisions.votes):
        present = state.decisions.on(dataset)[0]
        found = verdicts(present, state.about["witnesses"], dataset)
        places = {name: place for place, name in enumerate(dataset.classes)} | {DROP: DROPPED}
        named = _ballots(present.renamed(state.about["witnesses"], dataset))
        ballots = [{who: places[name] for who, name in one.items() if name in places} for one in named]
        is_open = ~found.is_overruled
    elif label_set.annotators is not None:
        said = dict(zip(label_set.ids, zip(label_set.annotators, label_set.labels.tolist(), strict=True), strict=True))
        ballots = [dict([said[image]] if image in said and said[image][0] else []) for image in dataset.examples.ids]
        is_open = np.ones(count, bool)
    else:
        return None
    images, annotators, labels = _flattened(ballots)
    names, numbers = _numbered(annotators)
    return Poll(Votes(images, numbers, np.array(labels, int)), names, is_open & (np.bincount(images, None, count) > 0))


def pooled(new: Decisions, is_carried: np.ndarray, old: Decisions) -> tuple[Decisions, np.ndarray]:
    """From a row for each vote to one for each picture. It keeps the earlier votes of those who gave no new one."""
    files = list(zip(new.ids, new.hashes[:, 0].tolist(), strict=True))
    heads = dict(zip(files, itertools.count()))
    earlier = dict(zip(heads, follow(old.files, new[np.array(list(heads.values()), int)].files).tolist(), strict=True))
    groups = defaultdict(list)  # a file that was renamed may be listed under both names
    for row in sorted(range(len(new)), key=lambda row: (not is_carried[row], new.labels[row])):
        groups[files[row] if earlier[files[row]] < 0 else earlier[files[row]]].append(row)
    firsts = np.array([rows[0] for rows in groups.values()], int)
    merged, is_carried, is_vote = new[firsts], is_carried[firsts], (new.labels != UNDECIDED) & ~is_carried
    ballots = _ballots(old)
    for place, (key, rows) in enumerate(groups.items()):
        ballot, lines = (ballots[key], old.written[key]) if isinstance(key, int) else ({}, "")
        merged.written[place] = "\n".join(filter(None, [lines, *new.written[rows]]))
        if ballot := ballot | {new.annotators[row]: new.labels[row] for row in rows if is_vote[row]}:
            merged.votes[place], merged.annotators[place] = json.dumps(ballot, sort_keys=True), ""
            merged.decided_at[place], is_carried[place] = new.decided_at[rows].max(), False
    elect(merged)
    return merged, is_carried


def elect(decisions: Decisions) -> None:
    """Gives each row that has votes the majority's label. The source's own label has no say, even in a tie."""
    rows = np.flatnonzero(decisions.votes)
    if not len(rows):
        return
    images, annotators, labels = _flattened(_ballots(decisions[rows]))
    names, numbers = _numbered(labels)
    hashes = decisions.hashes[rows[images], 0].tolist()
    draws = uniform_by_key(map("{} {}".format, hashes, labels, strict=True), 0, "tie")
    votes = Votes(images, _numbered(annotators)[1], numbers)
    decisions.labels[rows] = names[numbers[majority(votes, draws, names[numbers] == DROP)]]


def _ballots(decisions: Decisions) -> list[dict[str, str]]:
    """Each row's label by annotator. A single label is a vote too, if it is known whose it is."""
    return [
        json.loads(votes) if votes else {who: label} if who and label != UNDECIDED else {}
        for votes, who, label in zip(decisions.votes, decisions.annotators, decisions.labels, strict=True)
    ]


def _flattened[T](ballots: list[dict[str, T]]) -> tuple[np.ndarray, list[str], list[T]]:
    rows = np.repeat(np.arange(len(ballots)), list(map(len, ballots)))
    return rows, [who for one in ballots for who in one], [label for one in ballots for label in one.values()]


def _numbered(texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, which is slow on strings."""
    places = {text: place for place, text in enumerate(sorted(set(texts)))}
    return np.array(list(places), object), np.array([places[text] for text in texts], int)

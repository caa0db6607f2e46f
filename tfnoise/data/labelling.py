"""Makes, exports and describes label sets: the work of `data_prep.labels`."""

import itertools
import time
from contextlib import suppress
from typing import Any

import numpy as np

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset
from tfnoise.data.label_lookup import applied, open_stored
from tfnoise.data.label_sets import DROPPED, LabelSet
from tfnoise.data.people.decisions import UNDECIDED
from tfnoise.data.people.importing import import_labels
from tfnoise.data.people.reading import label_words
from tfnoise.data.people.store import find_state, numbers_in, read_state
from tfnoise.data.people.voting import Poll, poll_of
from tfnoise.data.simulation import simulate_labels
from tfnoise.labels.noise import accuracy_cap, count_pairs
from tfnoise.labels.noise_models import NoiseModel
from tfnoise.runtime.errors import Damaged
from tfnoise.settings.base import absolute
from tfnoise.settings.data import LabelSettings
from tfnoise.storage.outputs import refuse_inputs
from tfnoise.storage.tables import write_table


def make_labels(settings: LabelSettings) -> dict[str, Any]:
    """Simulates, imports or opens a label set, writes any export or picture, and describes it."""
    outputs = [absolute(name) for name in (settings.csv, settings.png) if name]
    refuse_inputs(outputs, (settings.source, settings.import_csv, settings.hierarchy, settings.matrix))
    dataset = open_dataset(settings)
    refuse_inputs(outputs, [dataset.source])
    model = None
    if settings.noise:
        label_set, model = simulate_labels(dataset, settings)
    elif settings.import_csv:
        path = absolute(settings.import_csv)
        label_set = applied(
            import_labels(dataset, path, settings.column, settings.trust_order, settings.path_column), dataset
        )
    else:
        label_set = open_stored(dataset, settings.labels or "")
    poll = poll_of(dataset, label_set)
    if settings.csv:
        _export(dataset, label_set, poll, settings.csv)
    if settings.png:
        _draw(label_set, model, settings.png)
    unfavoured, cap = accuracy_cap(model.matrix) if model else (None, None)
    train = label_set.applied_to(dataset.train)
    return {
        "dataset": dataset.name,
        "dataset_flags": dataset.flags,
        "labels": settings.labels or label_set.name,
        "images": len(label_set.ids),
        "dropped": int((label_set.labels == DROPPED).sum()),
        "votes": len(poll.votes.labels) if poll and poll.has_several else 0,
        "annotators": int(np.count_nonzero(poll.names)) if poll else 0,
        "absent": label_set.about.get("absent", 0),
        "overruled": label_set.about.get("overruled", 0),
        "states": _states(dataset, label_set.name),
        "requested_rate": label_set.about["requested_rate"],
        "realised_rate": float(np.sum(train.labels != train.clean) / max(1, len(train))),
        "clusters": [[dataset.classes[index] for index in members] for members in label_set.about["clusters"]],
        "unfavoured_classes": unfavoured,
        "accuracy_cap": cap,
    }


def _states(dataset: Dataset, name: str) -> list[dict[str, Any]]:
    states = []
    with suppress(Damaged):
        last = find_state(dataset, name)
        for state in (read_state(last.folder, number) for number in numbers_in(last.folder)) if last else ():
            states.append(
                {
                    "labels": f"{name}@{state.number}",
                    "decisions": int(np.sum(state.decisions.labels != UNDECIDED)),
                    "time": time.strftime("%Y-%m-%d %H:%M", time.localtime(state.about["stored_at"])),
                    "file": state.about["file"],
                }
            )
    return states


def _export(dataset: Dataset, label_set: LabelSet, poll: Poll | None, path: str) -> None:
    if poll:
        label_set = _row_for_each_vote(dataset, label_set, poll)
    words = label_words(label_set.about["classes"])
    columns = {
        "id": label_set.ids,
        "given" if label_set.about.get("is_review") else "clean": map(words.get, label_set.clean.tolist()),
        "label": map(words.get, label_set.labels.tolist()),
    }
    if label_set.annotators is not None:
        columns["annotator"] = label_set.annotators
    unplaced = ((image, given, label or words[DROPPED]) for image, given, label in label_set.about.get("unplaced", ()))
    write_table(absolute(path), list(columns), itertools.chain(zip(*columns.values(), strict=True), unplaced))


def _row_for_each_vote(dataset: Dataset, label_set: LabelSet, poll: Poll) -> LabelSet:
    """An image whose label does not come from votes keeps its one row."""
    examples, votes = dataset.examples, poll.votes.where(poll.is_open[poll.votes.images])
    rows = {image: row for row, image in enumerate(examples.ids)}
    listed = np.array([rows[image] for image in label_set.ids], int)
    is_other = ~poll.is_open[listed]
    names = np.full(len(listed), "", object) if label_set.annotators is None else label_set.annotators
    others = listed[is_other], names[is_other], label_set.labels[is_other]
    images, annotators, labels = map(
        np.concatenate, zip((votes.images, poll.names[votes.annotators], votes.labels), others, strict=True)
    )
    order = np.argsort(images, kind="stable")
    shown = examples[images[order]]
    return LabelSet(label_set.name, shown.ids, shown.labels, labels[order], annotators[order], label_set.about)


def _draw(label_set: LabelSet, model: NoiseModel | None, path: str) -> None:
    from tfnoise.reporting import figures  # Matplotlib is slow to import

    classes, kept = label_set.about["classes"], label_set.labels != DROPPED
    matrix = model.matrix if model else count_pairs(label_set.clean[kept], label_set.labels[kept], len(classes))
    order = [index for members in label_set.about["clusters"] for index in members]
    figures.save(figures.noise_figure(matrix, classes, model.distances if model else None, order), absolute(path))

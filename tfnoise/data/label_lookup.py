"""The label set that settings name or describe, for a dataset as it is now."""

import dataclasses
from contextlib import suppress
from pathlib import Path

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.data.label_sets import LABELS_FOLDER, LabelSet, path_of, read_label_set
from tfnoise.data.people.decisions import DROP, UNDECIDED, verdicts
from tfnoise.data.people.importing import import_again
from tfnoise.data.people.log import caught_up
from tfnoise.data.people.migration import keep_old_label_sets_called
from tfnoise.data.people.reviewed import REVIEWED
from tfnoise.data.people.store import State, find_state, names_in, store_of
from tfnoise.data.simulation import simulate_labels
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.base import flag_type
from tfnoise.settings.choices import NOISES
from tfnoise.settings.data import NoiseSettings, idle_noise_flags
from tfnoise.storage.files import checksum, slug


def open_label_set(dataset: Dataset, settings: NoiseSettings, trust_order: bool = False) -> LabelSet | None:
    if settings.noise:
        own = settings.recast(NoiseSettings, **dict.fromkeys(idle_noise_flags(settings.noise)))  # not the target's
        return simulate_labels(dataset, own, trust_order)[0]
    return open_stored(dataset, settings.labels) if settings.labels else None


def open_stored(dataset: Dataset, name: str) -> LabelSet:
    """`NAME@N` is the N-th state of people's labels."""
    name, _, number = name.partition("@")
    if number and not number.isdigit():
        raise UserError(f"Write an earlier state of a label set with its number, as in {name}@1.")
    with suppress(OSError):  # where nothing can be written, an old set is read from its old file
        keep_old_label_sets_called(name, dataset)
    if state := find_state(dataset, name, int(number) if number else None):
        if not number:
            state = caught_up(state, dataset)
            state = state if state.about["crc"] is None else import_again(dataset, state)  # a log is no table
        return applied(state, dataset)
    if not number and name == slug(name) and (path := path_of(dataset, name)).exists():
        return _current(dataset, read_label_set(path))
    stored = sorted(
        {*names_in(dataset), *(path.stem for path in (dataset.folder / LABELS_FOLDER).glob("[!.]*.tfrecord"))}
    )
    if number and name in stored:
        raise UserError(
            f"Label set {name} has no state {number}. To list them: tfnoise labels {dataset.flags} --labels={name}"
        )
    raise UserError(
        f"Dataset {dataset.name} has no label set {name!r} (it has: {listed(stored, 20) or 'none'}). "
        + (
            f"Make it with: tfnoise review {dataset.flags}"
            if name == REVIEWED
            else "`tfnoise labels` makes one, with --noise or with --import_csv=FILE."
        )
    )


def applied(state: State, dataset: Dataset) -> LabelSet:
    """People's labels on the pictures that the dataset has, with a word on those that do not apply."""
    present, _, absent = state.decisions.on(dataset)
    found, rows = verdicts(present, state.about["witnesses"], dataset), present.is_listed
    absent = absent[absent.labels != UNDECIDED]
    for ids, what in (
        (present.ids[found.is_overruled], "give way to later edits of the source"),
        (present.ids[found.is_classless], "name a class that is gone, so their images are left out"),
        (absent.ids, f"are kept for images that {dataset.name} does not have now"),
    ):
        if len(ids):
            say(f"Decisions in {state.name} that {what} ({len(ids):,}): {listed(ids, 5)}.")
    unplaced = absent[absent.hashes[:, 0] == 0]  # of format 1, whose pictures were gone before they could be known
    about = {
        "classes": dataset.classes,
        "dataset": dataset.fingerprint,
        "requested_rate": None,
        "clusters": [],
        "state": state.number,
        "key": state.about.get("key"),
        "is_review": state.about["is_review"],
        "absent": len(absent),
        "overruled": int(found.is_overruled.sum()),
        "unplaced": [
            [image, given, None if label == DROP else label]
            for image, given, label in zip(unplaced.ids, unplaced.given, unplaced.labels, strict=True)
        ],
    }
    annotators = present.annotators[rows] if any(present.annotators) else None
    own = LabelSet(state.name, present.ids[rows], dataset.examples.labels[rows], found.labels[rows], annotators, about)
    return _laid_over(own, open_stored(dataset, base)) if (base := state.about.get("base")) else own


def _laid_over(top: LabelSet, base: LabelSet) -> LabelSet:
    covered = set(top.ids)
    shows = np.fromiter((image not in covered for image in base.ids), bool, len(base.ids))
    columns = [
        (
            one.ids,
            one.clean,
            one.labels,
            np.full(len(one.ids), "", object) if one.annotators is None else one.annotators,
        )
        for one in (top, base)
    ]
    ids, clean, labels, annotators = (
        np.concatenate([upper, lower[shows]]) for upper, lower in zip(*columns, strict=True)
    )
    return LabelSet(top.name, ids, clean, labels, annotators if any(annotators) else None, top.about)


def _current(dataset: Dataset, stored: LabelSet) -> LabelSet:
    """Simulated noise is drawn again for another version. Each label follows from its id, so only new ones differ."""
    inputs = stored.about["inputs"]
    if changed := [file for file, crc in inputs.items() if Path(file).exists() and checksum(Path(file)) != crc]:
        raise UserError(
            f"Label set {stored.name} is older than a change to {listed(changed)}. Make it again with: "
            f"tfnoise labels {dataset.flags} {' '.join(stored.about['flags'])}"
        )
    if stored.about["dataset"] == dataset.fingerprint:
        return stored
    if not stored.is_simulated:
        raise UserError(f"Label set {stored.name} is for another version, and {store_of(dataset)} cannot be written.")
    if stored.about["flags"][0].partition("=")[2] not in NOISES:  # a stored set must never make tfnoise execute code
        raise UserError(
            f"Label set {stored.name} is for another version of {dataset.name}. Give {stored.about['flags'][0]} again."
        )
    kinds = {one.name: flag_type(one) for one in dataclasses.fields(NoiseSettings)}
    flags = {name: kinds[name](value) for name, _, value in (word[2:].partition("=") for word in stored.about["flags"])}
    settings = NoiseSettings(
        **flags | {name: file for name in ("hierarchy", "matrix") if name in flags for file in inputs}
    )
    return simulate_labels(dataset, settings, True, stored.name)[0]


def named_labels(dataset: Dataset, name: str) -> LabelSet | None:
    """`none` stands for the dataset's own."""
    return None if name.lower() == "none" and not find_state(dataset, name) else open_stored(dataset, name)

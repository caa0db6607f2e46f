"""Pairs a model with the dataset that it is measured on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.catalogue import dataset_folder, open_dataset
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.label_lookup import named_labels, open_stored
from tfnoise.data.label_sets import LabelSet
from tfnoise.data.overlap import Seen, report_copies, seen_by, unseen_test_images
from tfnoise.data.people.store import find_state
from tfnoise.data.pruning import claim
from tfnoise.data.run_data import labels_of, version_of
from tfnoise.data.selection import changed_tests
from tfnoise.data.sources import is_present, location_of
from tfnoise.data.versions import is_dataset, latest
from tfnoise.labels.hierarchies import readable
from tfnoise.labels.names import ClassIndex, has_two_orders
from tfnoise.models.model import Model
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.data import COLUMN_FLAGS, DataSettings
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json


def dataset_for(model: Model, settings: DataSettings) -> Dataset:
    """The dataset that the settings name, or else the version that a run trained on."""
    own = model.run["dataset"] if model.run else None
    if settings.dataset or settings.source:
        is_bare = (
            not (settings.dataset or settings.image_size or settings.label_column) and settings.test_fraction is None
        )
        if own and is_bare and location_of(settings.source or "") == own["source"]:  # at the run's size and split
            named = dataclasses.replace(settings, dataset=own["name"])
            settings = named if (baked := latest(dataset_folder(named))) and baked.source == own["source"] else settings
        # With a baked dataset, --image_size is about the model alone.
        return open_dataset(settings if settings.source else dataclasses.replace(settings, image_size=None))
    if not (model.run and own):
        raise UserError("This model has no dataset of its own. Give --source or --dataset.")
    version = version_of(model.run, settings.data_folders)
    if version and not version.is_freed:
        claim(version, model.path)
        name = f"{version.name}@{version.version}"
        return open_dataset(dataclasses.replace(settings, dataset=name, data_dir=str(version.folder.parent)))
    flags = {name: model.run["flags"].get(name) for name in ("image_size", "test_fraction", *COLUMN_FLAGS)}
    settings = dataclasses.replace(settings, dataset=own["name"], **flags)
    if not is_dataset(dataset_folder(settings)) and is_present(own["source"]):
        settings = dataclasses.replace(settings, source=own["source"])
    if (dataset := open_dataset(settings)).fingerprint != own["fingerprint"]:
        say(f"The version of {dataset.name} that this run trained on is gone, so the latest is used.")
    return dataset


def images_to_score(
    model: Model, dataset: Dataset, labels: str | None, data_folders: Sequence[Path]
) -> tuple[Examples, int | None]:
    """Those that the model never trained on, and how many others there are, if that is known.

    A run is scored on the labels that it was scored on when it was made, unless `labels` names others.
    """
    run = model.run_folder
    description = read_json(run / run_files.DESCRIPTION) if run else None
    label_set = _label_set(run, description, dataset, labels)
    test = label_set.applied_to(dataset.test) if label_set else dataset.test
    is_own = description and description["dataset"]["fingerprint"] == dataset.fingerprint
    if is_own and description and "mode" not in description["flags"] and not dataset.manifest["split_by_content"]:
        report_copies(len(dataset.manifest["in_both_splits"]))
        return test, 0
    seen = seen_by(run, data_folders) if run else Seen(is_whole=False)
    unseen = unseen_test_images(seen, dataset, test)
    if not len(unseen):
        raise UserError(
            f"The model trained on every test image of {dataset.name}. Score it on other pictures."
            if len(test)
            else f"Dataset {dataset.name} has no test images. Bake it with a --test_fraction, from classes of two or "
            "more. `predict --split=train` scores the others."
        )
    return unseen, len(test) - len(unseen) if seen.is_whole else None


def _label_set(
    run: Path | None, description: dict[str, Any] | None, dataset: Dataset, name: str | None
) -> LabelSet | None:
    if name:
        return named_labels(dataset, name)
    if not (run and description and (name := description["flags"]["labels"])):
        return None
    if description["dataset"]["fingerprint"] != dataset.fingerprint:
        label_set = open_stored(dataset, name) if find_state(dataset, name) else None
    else:
        label_set = labels_of(run, description, dataset)
        found = changed_tests(dataset, label_set.applied_to(dataset.test)) if label_set else None
        if (run / run_files.METRICS).exists() and found != read_json(run / run_files.METRICS).get("test_set", found):
            say(f"Label set {name} has changed since this run was scored, and its state of that time was not kept.")
    if label_set and changed_tests(dataset, label_set.applied_to(dataset.test)):
        say(f"The test labels are those of {name}, as for the run. --labels=none scores against the dataset's own.")
    return label_set


def match_classes(model: Model, dataset: Dataset) -> np.ndarray:
    """For each of the dataset's classes, the model's output of that name. ImageNet's readable names count too."""
    if (
        not model.has_names
        and has_two_orders(sorted(model.classes))
        and dataset.classes == sorted(dataset.classes)
        and set(dataset.classes) <= set(model.classes)
    ):
        raise UserError(
            f"The model does not name its classes, and its outputs could be in the order of their numbers or, as Keras "
            f"sorts folders, of their text. Say which: --classes={','.join(model.classes)} or "
            f"--classes={','.join(sorted(model.classes))}"
        )
    indexes = ClassIndex(model.classes), ClassIndex([readable(name) for name in model.classes])
    places = [next((at for index in indexes if (at := index.find(name)) is not None), None) for name in dataset.classes]
    if missing := [name for name, place in zip(dataset.classes, places, strict=True) if place is None]:
        raise UserError(
            f"The model has no output for {len(missing)} classes of {dataset.name}: {listed(missing)}. Its classes are "
            f"{listed(model.classes)}. To name or rename them, list all in that order as --classes."
        )
    return np.array(places)

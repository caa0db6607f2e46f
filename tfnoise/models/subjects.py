"""Pairs a model with the dataset that it is measured on."""

import dataclasses
from typing import Any

import numpy as np

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import MANIFEST, Dataset
from tfnoise.labels.hierarchies import readable
from tfnoise.labels.names import ClassIndex
from tfnoise.models.loading import Model
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.data import DataSettings


def dataset_for(model: Model, settings: DataSettings) -> Dataset:
    """The dataset that the settings name, or else a run's own, provided that it is still what the run saw."""
    if settings.source or settings.dataset:
        # With a baked dataset, --image_size is about the model alone.
        dataset = open_dataset(settings if settings.source else dataclasses.replace(settings, image_size=None))
        seen = model.run["dataset"] if model.run else {}
        if seen.get("source") == dataset.manifest["source"]["location"] and seen["fingerprint"] != dataset.fingerprint:
            say("Warning: the run saw this source differently split or sized, so it may have trained on these images.")
        return dataset
    if model.run is None:
        raise UserError("This model has no dataset of its own. Give --source or --dataset.")
    own: dict[str, Any] = model.run["dataset"]
    is_here = settings.data_dir or (settings.data_folder / own["name"] / MANIFEST).exists()
    dataset = open_dataset(
        dataclasses.replace(settings, dataset=own["name"], data_dir=settings.data_dir if is_here else own["data_dir"])
    )
    if dataset.fingerprint != own["fingerprint"]:
        raise UserError(
            f"Dataset {dataset.name} has changed since this run was trained, so its test images may include some "
            f"that the run trained on. To use it all the same, name it: --dataset={dataset.name}."
        )
    return dataset


def match_classes(model: Model, dataset: Dataset) -> np.ndarray:
    """For each of the dataset's classes, the model's output of that name. ImageNet's readable names count too."""
    indexes = ClassIndex(model.classes), ClassIndex([readable(name) for name in model.classes])
    places = [next((at for index in indexes if (at := index.find(name)) is not None), None) for name in dataset.classes]
    if missing := [name for name, place in zip(dataset.classes, places, strict=True) if place is None]:
        raise UserError(
            f"The model has no output for {len(missing)} classes of {dataset.name}: {listed(missing)}. Its classes are "
            f"{listed(model.classes)}. For a model without names, list them with --classes."
        )
    return np.array(places)

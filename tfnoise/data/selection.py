"""The examples and labels that a run sees: a dataset under a label set, less what is held out or left out."""

import hashlib
from dataclasses import dataclass

import numpy as np

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.label_sets import LabelSet
from tfnoise.data.labelling import open_label_set
from tfnoise.errors import UserError
from tfnoise.labels.draws import stratified_share, uniform_by_key
from tfnoise.settings import CodebookSettings


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    label_set: LabelSet | None
    train: Examples
    validation: Examples
    test: Examples

    @property
    def fingerprint(self) -> str:
        """Of the images, and of the labels that training and scoring see."""
        digest = hashlib.sha256(self.dataset.fingerprint.encode())
        for examples in (self.train, self.validation, self.test):
            digest.update("\0".join(examples.ids).encode() + examples.labels.astype("<i8").tobytes())
        return digest.hexdigest()[:16]


def select(settings: CodebookSettings) -> Selection:
    """Shares are stratified by the dataset's own labels, so runs that differ only in noise see the same images."""
    dataset = open_dataset(settings)
    label_set = open_label_set(dataset, settings)
    train, test = dataset.train, dataset.test
    if label_set:
        train, test = label_set.applied_to(train), label_set.applied_to(test)
    held = np.zeros(len(train), bool)
    if settings.validation_fraction:
        draws = uniform_by_key(train.ids, settings.seed, "validation")
        held = stratified_share(draws, train.clean, settings.validation_fraction, at_least=0)
        held &= ~stratified_share(-draws, train.clean, 0)  # each class keeps an image to train on
        rows = {image: row for row, image in enumerate(train.ids)}
        for copies in dataset.manifest["copies"]:  # these stay together, on the side of the first
            together = [rows[image] for image in copies if image in rows]
            held[together] = held[together[:1]].any()
    train, validation = train[~held], train[held]
    if settings.train_fraction < 1:
        draws = uniform_by_key(train.ids, settings.seed, "train fraction")
        train = train[stratified_share(draws, train.clean, settings.train_fraction)]
    if len(train) < 2:
        raise UserError(f"Only {len(train)} training images are left. Drop or hold out fewer.")
    return Selection(dataset, label_set, train, validation, test)

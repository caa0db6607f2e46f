"""The examples and labels that a run sees: a dataset under a label set, less what is held out or left out."""

import hashlib
from dataclasses import dataclass

import numpy as np

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.label_sets import LabelSet
from tfnoise.data.labelling import open_label_set
from tfnoise.labels.draws import stratified_share, uniform_by_key
from tfnoise.runtime.errors import UserError
from tfnoise.settings.data import CodebookSettings
from tfnoise.storage.files import fingerprint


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

    @property
    def changed_test_set(self) -> str | None:
        """A fingerprint of the test images and labels, if they are not the dataset's own."""
        if np.array_equal(self.test.labels, self.dataset.test.labels):
            return None
        return fingerprint(self.test.ids.tolist(), self.test.labels.tolist())[:6]


def select(settings: CodebookSettings, dataset: Dataset | None = None) -> Selection:
    """Shares are stratified by the dataset's own labels, so runs that differ only in noise see the same images."""
    dataset = dataset or open_dataset(settings)
    label_set = open_label_set(dataset, settings)
    train, test = dataset.train, dataset.test
    if label_set:
        train, test = label_set.applied_to(train), label_set.applied_to(test)
    held = np.zeros(len(train), bool)
    if settings.validation_fraction:
        held = held_out(dataset, train, settings.validation_fraction, settings.seed)
    train, validation = train[~held], train[held]
    if settings.train_fraction < 1:
        draws = uniform_by_key(train.ids, settings.seed, "train fraction")
        train = train[stratified_share(draws, train.clean, settings.train_fraction)]
    if len(train) < 2:
        raise UserError(f"Only {len(train)} training images are left. Drop or hold out fewer.")
    return Selection(dataset, label_set, train, validation, test)


def held_out(dataset: Dataset, examples: Examples, fraction: float, seed: int) -> np.ndarray:
    """A mask of that share of each class."""
    draws = uniform_by_key(examples.ids, seed, "validation")
    held = stratified_share(draws, examples.clean, fraction, at_least=0)
    held &= ~stratified_share(-draws, examples.clean, 0)  # each class keeps an image to train on
    return held[first_copies(dataset, examples)]


def first_copies(dataset: Dataset, examples: Examples) -> np.ndarray:
    """For each example, the row of the first that shows the same picture. Copies must stay on one side of a split."""
    rows, firsts = {image: row for row, image in enumerate(examples.ids)}, np.arange(len(examples))
    for copies in dataset.manifest["copies"]:
        if together := [rows[image] for image in copies if image in rows]:
            firsts[together] = together[0]
    return firsts

"""The examples and labels that a run sees: a dataset under a label set, less what is held out or left out."""

import hashlib
from dataclasses import dataclass

import numpy as np

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.label_lookup import open_label_set
from tfnoise.data.label_sets import LabelSet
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
    fingerprint: str  # of the images and labels, as they were selected

    @property
    def changed_test_set(self) -> str | None:
        return changed_tests(self.dataset, self.test)


def changed_tests(dataset: Dataset, test: Examples) -> str | None:
    """Of the test images and labels, if they are not the dataset's own."""
    if np.array_equal(test.labels, dataset.test.labels):
        return None
    return fingerprint(test.ids.tolist(), test.labels.tolist())[:6]


def select(settings: CodebookSettings, dataset: Dataset | None = None, label_set: LabelSet | None = None) -> Selection:
    """Shares are stratified by the dataset's own labels, so runs that differ only in noise see the same images."""
    dataset = dataset or open_dataset(settings)
    label_set = label_set or open_label_set(dataset, settings)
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
    digest = hashlib.sha256(dataset.fingerprint.encode())
    for examples in (train, validation, test):
        digest.update("\0".join(examples.ids).encode() + examples.labels.astype("<i8").tobytes())
    return Selection(dataset, label_set, train, validation, test, digest.hexdigest()[:16])


def held_out(dataset: Dataset, examples: Examples, fraction: float, seed: int) -> np.ndarray:
    """A mask of that share of each class."""
    draws = uniform_by_key(examples.ids, seed, "validation")
    held = stratified_share(draws, examples.clean, fraction, at_least=0)
    held &= ~stratified_share(-draws, examples.clean, 0)  # each class keeps an image to train on
    return held[first_copies(dataset, examples)]


def first_copies(dataset: Dataset, examples: Examples, mirrored: bool = True) -> np.ndarray:
    """For each example, the row of the first that shows the same picture. Copies must stay on one side of a split."""
    rows, firsts = {image: row for row, image in enumerate(examples.ids)}, np.arange(len(examples))
    for copies in dataset.manifest["copies"] + dataset.manifest.get("mirrored_copies", []) * mirrored:
        if together := [rows[image] for image in copies if image in rows]:
            firsts[together] = together[0]
    return firsts

"""The pictures that a run trained on, so that it is never scored on them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.images import ResizeRule
from tfnoise.data.pictures import Pictures
from tfnoise.data.run_data import version_of
from tfnoise.runtime.errors import listed
from tfnoise.runtime.progress import say
from tfnoise.storage import run_files
from tfnoise.storage.arrays import read_arrays, write_arrays
from tfnoise.storage.files import read_json


@dataclass(frozen=True)
class Seen:
    pictures: Pictures = field(default_factory=Pictures.unknown)
    in_backbone: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # or seen by the head alone
    crops: tuple[ResizeRule, ...] = ()  # format 1 knew thumbnails only as these rules had cropped them
    is_whole: bool = True  # or some are unknown

    @classmethod
    def of(cls, dataset: Dataset, examples: Examples, in_backbone: bool) -> Seen:
        crops = () if dataset.origins or dataset.rule.is_photo else (dataset.rule,)
        return cls(dataset.pictures[examples.row], np.full(len(examples), in_backbone), crops)

    def __add__(self, other: Seen) -> Seen:
        in_backbone = np.concatenate([self.in_backbone, other.in_backbone])
        return Seen(
            self.pictures + other.pictures, in_backbone, self.crops + other.crops, self.is_whole and other.is_whole
        )

    @property
    def by_backbone(self) -> Seen:
        return dataclasses.replace(
            self, pictures=self.pictures[self.in_backbone], in_backbone=self.in_backbone[self.in_backbone]
        )

    def mask(self, dataset: Dataset, examples: Examples) -> np.ndarray:
        if not len(self.pictures) or not len(examples):
            return np.zeros(len(examples), bool)
        views = [dataset.pictures[examples.row], *map(examples.pictures_as_stored, self.crops)]
        return np.any([view.among(self.pictures) for view in views], axis=0)

    def save(self, run: Path) -> None:
        crops = np.array([(rule.height, rule.width) for rule in self.crops], int)
        rest = {"in_backbone": self.in_backbone, "crops": crops, "is_whole": np.array(self.is_whole)}
        write_arrays(run / run_files.PICTURES, vars(self.pictures) | rest)


def seen_by(run: Path, data_folders: Sequence[Path] = ()) -> Seen:
    """A run that has no record of its pictures is taken to have seen all of its dataset's training images."""
    if stored := read_arrays(run / run_files.PICTURES):
        crops = tuple(ResizeRule(*sides) for sides in stored["crops"].tolist())
        return Seen(
            Pictures(stored["hashes"], stored["signatures"]), stored["in_backbone"], crops, bool(stored["is_whole"])
        )
    description = read_json(run / run_files.DESCRIPTION)
    mode, origin = description["flags"].get("mode"), description["flags"].get("model_dir", "")
    dataset = version_of(description, data_folders)
    is_known = dataset and (dataset.origins or not dataset.damaged_files)
    seen = Seen.of(dataset, dataset.train, mode != "features") if dataset and is_known else Seen(is_whole=False)
    if mode in ("features", "full") and not origin.startswith("hf:"):
        if (Path(origin) / run_files.DESCRIPTION).exists() and Path(origin) != run:
            return seen + seen_by(Path(origin), data_folders).by_backbone
        return seen + Seen(is_whole=Path(origin).exists() and Path(origin) != run)
    return seen


def unseen_test_images(seen: Seen, dataset: Dataset, test: Examples) -> Examples:
    """A source's own split stays whole where its training half has the copies: others' figures rest on that split."""
    is_seen = seen.mask(dataset, test)
    if is_seen.any() and not dataset.manifest["split_by_content"]:
        is_own = dataset.pictures[test.row[is_seen]].among(dataset.pictures[dataset.train.row])
        is_seen[is_seen] = ~is_own
        report_copies(int(is_own.sum()))
    if is_seen.any():
        say(
            f"Left out {is_seen.sum():,} of the {len(test):,} test images, as the model trained on those "
            f"pictures: {listed(test.ids[is_seen], 3)}."
        )
    if not seen.is_whole:
        say("The overlap is unknown: the model's training images are not at hand, and may be among these test images.")
    return test[~is_seen]


def report_copies(count: int) -> None:
    if count:
        say(
            f"The source's own test split is scored whole. Its images with a copy among the training images: {count:,}."
        )

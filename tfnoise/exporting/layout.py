"""Where each image of an export goes, as SPLIT/CLASS/FILE."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib

from tfnoise.data.dataset import SPLITS, Dataset, Examples
from tfnoise.data.originals import Original
from tfnoise.data.sources.file_index import is_file_name
from tfnoise.data.sources.folders import CLASS_NAMES
from tfnoise.exporting.image_files import ImageFile, image_file
from tfnoise.exporting.names import Names, class_folders, safe_stem
from tfnoise.runtime.errors import listed
from tfnoise.runtime.progress import bar
from tfnoise.storage.files import write_json
from tfnoise.storage.tables import format_table

TABLE = "labels.csv"
_IMAGES_PER_CORE = 8  # in memory at once


class Layout:
    def __init__(self, dataset: Dataset, examples: Examples) -> None:
        self._dataset, self._examples = dataset, examples
        self.labels = [dataset.classes[label] for label in examples.labels]
        self.splits = [SPLITS[is_test] for is_test in (examples.row >= len(dataset.train)).tolist()]
        kept = set(self.labels)
        classes = [name for name in dataset.classes if name in kept]
        self.folders = dict(zip(classes, class_folders(classes), strict=True))
        self.converted = self._turned = 0
        self._renamed: dict[str, str] = {}

    def write(self, root: Path, originals: Iterator[Original], with_table: bool) -> None:
        """Without a table the folders are for loaders, so every split has every class, and every file can be read."""
        pairs = zip(self.splits, self.labels, strict=True)
        for split, label in set(pairs if with_table else itertools.product(set(self.splits), self.folders)):
            (root / split / self.folders[label]).mkdir(parents=True)
        paths = self._write_images(root, originals, for_loaders=not with_table)
        if with_table:
            (root / TABLE).write_bytes(self.table(paths))
        elif renamed := {folder: name for name, folder in self.folders.items() if folder != name}:
            write_json(root / CLASS_NAMES, {"classes": renamed})
            self._renamed = renamed

    def table(self, paths: Sequence[str]) -> bytes:
        return format_table(("path", "label", "split"), zip(paths, self.labels, self.splits, strict=True)).encode()

    def remarks(self, as_folders: bool) -> Iterator[str]:
        if emptied := [name for name in self._dataset.classes if name not in self.folders]:
            yield f"These classes have no images left, and are not exported: {listed(emptied)}."
        if self._renamed:
            changes = listed(f"{name!r} is {folder!r}" for folder, name in self._renamed.items())
            yield f"Some classes' names are not safe for a folder: {changes}. {CLASS_NAMES} lists all."
        present = set(zip(self.splits, self.labels, strict=True))
        for split in dict.fromkeys(self.splits):
            if lacking := [name for name in self.folders if (split, name) not in present]:
                advice = " Empty folders keep the classes' indices in step; give ImageFolder allow_empty=True."
                yield f"The {split} split has no images of {listed(lacking)}.{advice * as_folders}"
        if self.converted:
            yield f"{self.converted:,} images became PNG, as torchvision or Keras cannot read their format."
        if self._turned:
            yield f"{self._turned:,} photos are turned by their EXIF orientation, which torchvision and Keras ignore."

    def _write_images(self, root: Path, originals: Iterator[Original], for_loaders: bool) -> list[str]:
        wanted = [
            (f"{split}/{self.folders[label]}/{stem}", ending)
            for split, label, (stem, ending) in zip(
                self.splits, self.labels, map(_own_name, self._examples.ids), strict=True
            )
        ]
        names = Names()  # an image that stays in its class keeps its name, and a newcomer gets the number
        paths = names.claim_all(wanted, (self._examples.labels == self._examples.clean).tolist())

        def prepare(original: Original) -> ImageFile:
            return image_file(original.content, wanted[original.place][1], self._dataset.rule.bits, for_loaders)

        with ThreadPoolExecutor(joblib.cpu_count()) as pool, bar("Exporting", len(paths)) as progress:
            while batch := list(itertools.islice(originals, _IMAGES_PER_CORE * joblib.cpu_count())):
                for (place, _, _), file in zip(batch, pool.map(prepare, batch), strict=True):
                    stem, ending = wanted[place]
                    if file.ending != ending:
                        paths[place] = names.claim(stem, file.ending)
                    with (root / paths[place]).open("xb") as written:  # never over another, whatever the file system
                        written.write(file.content)
                    self.converted += file.is_converted
                    self._turned += file.is_turned
                progress.update(len(batch))
        return paths


def _own_name(image: str) -> tuple[str, str]:
    """The stem and the ending, if it has an image's, of an id."""
    name = image.rpartition("/")[2]
    stem, dot, ending = name.rpartition(".") if is_file_name(name) else (name, "", "")
    return safe_stem(stem), dot + ending

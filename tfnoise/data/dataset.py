"""A baked dataset, read by its index: any image in any order, with nothing but the index in memory."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image

from tfnoise.data.duplicates import signature
from tfnoise.data.encoding import decode
from tfnoise.data.images import ResizeRule
from tfnoise.data.pictures import Files, Pictures
from tfnoise.data.sources.entries import content_hash
from tfnoise.runtime.errors import Damaged, UserError, listed, quoted
from tfnoise.settings.base import Settings
from tfnoise.storage.arrays import read_arrays
from tfnoise.storage.files import checksum, read_json

MANIFEST, ORIGINS, VERSIONS = "manifest.json", "origins.npz", "versions"
INDEX_COLUMNS = ("label", "shard", "offset", "length", "height", "width")
_IMAGES_AT_ONCE = 1024
SPLITS = ("train", "test")


@dataclass(frozen=True)
class Examples:
    """Rows of a split. `labels` are the ones in use and `clean` the dataset's own; the arrays are all [N]."""

    shards: list[Path]
    rule: ResizeRule
    ids: np.ndarray
    row: np.ndarray  # in the dataset: its training images, then its test images
    labels: np.ndarray
    clean: np.ndarray
    shard: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    height: np.ndarray
    width: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray | slice) -> Examples:
        columns: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, **columns)

    def __add__(self, other: Examples) -> Examples:
        """Both, of one dataset."""
        moved = vars(other) | {"shard": other.shard + len(self.shards)}
        columns: dict[str, Any] = {
            name: np.concatenate([value, moved[name]])
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, shards=self.shards + other.shards, **columns)

    def sample(self, most: int, seed: int) -> Examples:
        return self[np.random.default_rng(seed).permutation(len(self))[:most]]

    def stored(self) -> list[bytes]:
        """Each image as its record holds it."""
        images = [b""] * len(self)
        for shard in np.unique(self.shard):
            rows = np.flatnonzero(self.shard == shard)
            with self.shards[shard].open("rb", buffering=0) as file:
                for row, offset, length in np.column_stack([rows, self.offset[rows], self.length[rows]]).tolist():
                    file.seek(offset)
                    images[row] = file.read(length)
        return images

    def pixels(self, rule: ResizeRule | None = None) -> np.ndarray:
        """[N, H, W, 3] uint8 by a model's `rule`, or the dataset's own, without augmentation."""
        rule = rule or self.rule
        if rule == self.rule and not rule.is_photo:
            pixels = np.frombuffer(b"".join(self.stored()), np.uint8).reshape(-1, rule.height, rule.width, 3)
        else:
            with ThreadPoolExecutor(joblib.cpu_count()) as pool:
                pixels = np.stack(
                    list(pool.map(lambda one: rule.crop(rule.scale(decode(one, self.rule))), self.stored()))
                )
        if rule.bits and self.rule.bits and rule.bits != self.rule.bits:  # the model knows another white
            return (pixels * ((2**self.rule.bits - 1) / (2**rule.bits - 1))).round().clip(0, 255).astype(np.uint8)
        return pixels

    def pictures_as_stored(self, rule: ResizeRule | None = None) -> Pictures:
        """For want of the originals. With a `rule`, as that would crop them."""
        hashes: list[tuple[int, ...]] = []
        signatures: list[bytes] = []
        for part in (self[start : start + _IMAGES_AT_ONCE] for start in range(0, len(self), _IMAGES_AT_ONCE)):
            stored = part.stored()
            hashes += [(content_hash(one),) * 2 for one in stored]
            images = map(Image.fromarray, part.pixels(rule)) if rule else (decode(one, self.rule) for one in stored)
            signatures += map(signature, images)
        return Pictures.of(hashes, signatures)


class Dataset:
    """One version of the dataset in `folder`. Its images, ids, labels and splits never change."""

    def __init__(self, folder: Path, manifest: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.manifest: dict[str, Any] = read_json(manifest)
        try:
            self.classes: list[str] = self.manifest["classes"]
            self.fingerprint: str = self.manifest["fingerprint"]
            self.rule = ResizeRule(**self.manifest["resize"])
            self.source: str = self.manifest["source"]["location"]
        except (KeyError, TypeError) as error:
            raise Damaged(f"{manifest} is damaged.") from error
        self.version = self.fingerprint[:8]
        self.baked_at: int = self.manifest.get("baked_at", 0)  # in nanoseconds
        own = folder / VERSIONS / self.version
        self.path = own if own.is_dir() else folder  # format 1 had only one version, in the folder itself

    @functools.cached_property
    def train(self) -> Examples:
        return self._examples("train", 0)

    @functools.cached_property
    def test(self) -> Examples:
        return self._examples("test", self.manifest["splits"]["train"])

    @functools.cached_property
    def examples(self) -> Examples:
        return self.train + self.test

    @functools.cached_property
    def origins(self) -> dict[str, np.ndarray] | None:
        """What baking knew of each original file. Format 1 kept none of it."""
        return read_arrays(self.path / ORIGINS)

    @functools.cached_property
    def pictures(self) -> Pictures:
        if self.origins:
            return Pictures(self.origins["hashes"], self.origins["signatures"])
        return self.examples.pictures_as_stored()

    @property
    def files(self) -> Files:
        return Files(self.examples.ids, np.array(self.classes, object)[self.examples.labels], self.pictures)

    def times(self, name: str) -> np.ndarray:
        """Since when each id has named its picture (`named_at`), or each picture has had its label (`labelled_at`)."""
        return self.origins[name] if self.origins else np.zeros(len(self.examples), np.int64)

    @property
    def is_freed(self) -> bool:
        """A freed version has lost its images, and keeps its ids and what its pictures look like."""
        return not any((self.path / name).exists() for name in self.manifest["shards"]["train"])

    @property
    def flags(self) -> str:
        """Those that name it in a suggested command."""
        is_default = self.folder.parent in Settings().data_folders
        return f"--dataset={self.name}" + ("" if is_default else f" --data_dir={quoted(self.folder.parent)}")

    @functools.cached_property
    def damaged_files(self) -> list[str]:
        def is_damaged(name: str) -> bool:
            return not (self.path / name).is_file() or checksum(self.path / name) != self.manifest["crc32"][name]

        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            names = list(self.manifest["crc32"])
            return [name for name, damaged in zip(names, pool.map(is_damaged, names), strict=True) if damaged]

    def verify(self) -> None:
        if self.damaged_files:
            raise UserError(
                f"Dataset {self.name} has damaged or missing files in {self.path}: {listed(self.damaged_files)}. "
                f"Bake it again with: tfnoise images {self.flags}"
            )

    def _examples(self, split: str, first_row: int) -> Examples:
        if (index := read_arrays(self.path / f"{split}-index.npz")) is None:
            self.verify()
            raise Damaged(f"{self.path / split}-index.npz cannot be read.")
        columns = {name: index[name] for name in INDEX_COLUMNS}
        labels = columns.pop("label")
        ids = np.array(index["ids"].tobytes().decode().split("\0")[: len(labels)], object)
        shards = [self.path / name for name in self.manifest["shards"][split]]
        return Examples(shards, self.rule, ids, first_row + np.arange(len(ids)), labels, labels, **columns)

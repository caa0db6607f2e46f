"""A baked dataset, read by its index: any image in any order, with nothing but the index in memory."""

import dataclasses
import functools
import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image

from tfnoise.data.images import ResizeRule
from tfnoise.data.records import INDEX_COLUMNS
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.files import checksum, read_json

MANIFEST = "manifest.json"
SPLITS = ("train", "test")


@dataclass(frozen=True)
class Examples:
    """Rows of a split. `labels` are the ones in use and `clean` the dataset's own; the arrays are all [N]."""

    shards: list[Path]
    rule: ResizeRule
    ids: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    shard: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    height: np.ndarray
    width: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray | slice) -> "Examples":
        columns: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, **columns)

    def __add__(self, other: "Examples") -> "Examples":
        """Both, of one dataset."""
        moved = vars(other) | {"shard": other.shard + len(self.shards)}
        columns: dict[str, Any] = {
            name: np.concatenate([value, moved[name]])
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return dataclasses.replace(self, shards=self.shards + other.shards, **columns)

    def sample(self, most: int, seed: int) -> "Examples":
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
        if self.rule.is_photo:
            images: list[Image.Image] = [Image.open(io.BytesIO(stored)) for stored in self.stored()]
        else:
            raw = np.frombuffer(b"".join(self.stored()), np.uint8).reshape(-1, self.rule.height, self.rule.width, 3)
            if rule == self.rule:
                return raw
            images = [Image.fromarray(pixels) for pixels in raw]
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            return np.stack(list(pool.map(lambda image: rule.crop(rule.scale(image.convert("RGB"))), images)))


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name
        self.manifest: dict[str, Any] = read_json(folder / MANIFEST)
        self.classes: list[str] = self.manifest["classes"]
        self.fingerprint: str = self.manifest["fingerprint"]
        self.rule = ResizeRule(**self.manifest["resize"])

    @functools.cached_property
    def train(self) -> Examples:
        return self._examples("train")

    @functools.cached_property
    def test(self) -> Examples:
        return self._examples("test")

    def damaged_files(self) -> list[str]:
        def is_damaged(name: str) -> bool:
            return not (self.folder / name).is_file() or checksum(self.folder / name) != self.manifest["crc32"][name]

        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            names = list(self.manifest["crc32"])
            return [name for name, damaged in zip(names, pool.map(is_damaged, names), strict=True) if damaged]

    def verify(self) -> None:
        if damaged := self.damaged_files():
            raise UserError(
                f"Dataset {self.name} has damaged or missing files in {self.folder}: {listed(damaged)}. "
                f"Bake it again with: tfnoise images --dataset={self.name} --data_dir={self.folder.parent}"
            )

    def _examples(self, split: str) -> Examples:
        with np.load(self.folder / f"{split}-index.npz") as index:
            columns = {name: index[name] for name in INDEX_COLUMNS}
            labels = columns.pop("label")
            ids = np.array(index["ids"].tobytes().decode().split("\0")[: len(labels)], object)
        shards = [self.folder / name for name in self.manifest["shards"][split]]
        return Examples(shards, self.rule, ids, labels, labels, **columns)

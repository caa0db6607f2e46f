"""The features that a frozen backbone gives for a dataset's images. The audit and `transfer` share them."""

import functools
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.sources.entries import content_hash
from tfnoise.models.adapting import transferred
from tfnoise.models.classifier import Classifier
from tfnoise.models.gpus import on_cpu
from tfnoise.models.precision import native_precision
from tfnoise.models.processor import HAS_NARROW_VECTORS
from tfnoise.models.scoring import Scorer
from tfnoise.runtime.backend import tf
from tfnoise.runtime.progress import bar
from tfnoise.storage.feature_cache import add_features, cache_for, make_room, read_features
from tfnoise.storage.files import fingerprint

_REVISION = 1  # raise it when the same weights give other features
_BATCHES_PER_PART = 64  # that are saved together
_HASHED_AT_ONCE = 1024
_TOKENS_PER_BATCH = 1100  # about what keeps a block's values in the CPU's cache
_MOST_WITH_EARLIER = 10_000  # photos for which the audit takes earlier blocks too; more would slow its judge
_STREAMS = 2  # while one batch is in a step that uses one core, the other takes the rest


class Features:
    """Each picture passes through the backbone once, whatever it is called and in whichever dataset it is."""

    def __init__(self, classifier: Classifier, dataset: Dataset, only_last: bool = False) -> None:
        """`only_last` gives none of a transformer's earlier blocks. They are cached all the same."""
        self._classifier, self._dataset, blueprint = classifier, dataset, classifier.blueprint
        # Convolutional networks stay in float32: in 16 bits, Winograd's transform rounds too much.
        self._precision = "bfloat16" if blueprint.transformer and native_precision() == "bfloat16" else "float32"
        function = functools.partial(classifier.features, dtype=tf.as_dtype(self._precision))
        # With only AVX2, XLA's products and fused activations make a transformer a third faster than oneDNN's do.
        xla = bool(blueprint.transformer) and on_cpu() and HAS_NARROW_VECTORS
        self._scorer = Scorer(function, blueprint.rule, blueprint.seen, is_fixed=not xla, xla=xla)
        self._columns = {"features": slice(0, classifier.backbone.width)}  # of each array in the cache
        if blueprint.transformer:
            tokens = blueprint.seen[0] * blueprint.seen[1] // blueprint.transformer.patch**2
            size = max(2, _TOKENS_PER_BATCH // (1 + xla) // tokens)
            self._scorer.batch_size = size if on_cpu() else self._scorer.batch_size
            if (last := blueprint.transformer.last_width) < classifier.backbone.width:
                self._columns = {"features": slice(0, last), "earlier": slice(last, classifier.backbone.width)}
        self._wanted = ["features"] if only_last else list(self._columns)
        self._width, self.has_earlier = self._columns[self._wanted[-1]].stop, len(self._wanted) > 1
        self._known: dict[str, np.ndarray] = {}

    def __call__(self, examples: Examples) -> np.ndarray:
        """[N, width] float32."""
        return self._stacked(examples, self._width)

    def of_last_block(self, examples: Examples) -> np.ndarray:
        return self._stacked(examples, self._columns["features"].stop)

    def prepare(self, examples: Examples) -> None:
        """Reads or computes those that are not yet in memory."""
        new = examples[np.array([image not in self._known for image in examples.ids], bool)]
        if len(new):
            parts = _parts(new, _HASHED_AT_ONCE)
            pictures = np.array([content_hash(one) for part in parts for one in part.stored()], np.uint64)
            found = read_features(self._folder, pictures, self._wanted)
            firsts = np.sort(np.unique(pictures, return_index=True)[1])
            missing = firsts[[one not in found for one in pictures[firsts].tolist()]]
            found |= self._computed(new[missing], pictures[missing]) if len(missing) else {}
            self._known |= zip(new.ids, map(found.__getitem__, pictures.tolist()), strict=True)

    def _stacked(self, examples: Examples, width: int) -> np.ndarray:
        self.prepare(examples)
        return np.array([self._known[image][:width] for image in examples.ids], np.float32).reshape(-1, width)

    @functools.cached_property
    def _folder(self) -> Path:
        """Named after all that the features depend on. A user's code shows in what it makes of a fixed image."""
        blueprint, rule = self._classifier.blueprint, self._dataset.rule
        weights = {name: zlib.crc32(one.numpy().tobytes()) for name, one in self._classifier.backbone_weights().items()}
        code: object = blueprint.transformer[:-1] if blueprint.transformer else blueprint.model  # whatever it pools
        if blueprint.custom:
            shape = (2, blueprint.rule.height, blueprint.rule.width, 3)
            code = zlib.crc32(
                self._scorer(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)).tobytes()
            )
        sizes = rule.to_json(), blueprint.rule.to_json(), blueprint.seen
        name = fingerprint(_REVISION, list(weights.values()), code, sizes, self._precision)
        return cache_for(self._dataset.folder.parent) / name

    def _computed(self, examples: Examples, pictures: np.ndarray) -> dict[int, np.ndarray]:
        size = self._scorer.batch_size
        found: dict[int, np.ndarray] = {}
        stored = np.float16 if self._precision == "bfloat16" else np.float32
        with bar("Computing features", len(examples)) as progress, ThreadPoolExecutor(_STREAMS) as pool:

            def batch(some: Examples) -> np.ndarray:
                features = self._scorer(some.pixels(self._scorer.rule))
                progress.update(len(some))
                return features

            for start in range(0, len(examples), _BATCHES_PER_PART * size):
                part = slice(start, start + _BATCHES_PER_PART * size)
                batches = _parts(examples[part], size)
                # The first batch goes alone: it may trace the backbone, which two threads must not do at once.
                first = [] if start else [batch(next(batches))]
                features = np.concatenate([*first, *pool.map(batch, batches)]).astype(stored)
                arrays = {name: features[:, columns] for name, columns in self._columns.items()}
                add_features(self._folder, pictures[part], arrays)
                found.update(zip(pictures[part].tolist(), features[:, : self._width].copy(), strict=True))
        make_room(self._folder)
        return found


def dataset_features(source: Classifier, dataset: Dataset, network_size: int | None = None) -> Features:
    """The audit's: those that `transfer` would train on. Only a small set of photos keeps any from earlier blocks."""
    classifier = Classifier(transferred(source.blueprint, dataset, network_size)).take_backbone(source)
    return Features(
        classifier, dataset, only_last=not dataset.rule.is_photo or len(dataset.examples) > _MOST_WITH_EARLIER
    )


def _parts(examples: Examples, size: int) -> Iterator[Examples]:
    return (examples[start : start + size] for start in range(0, len(examples), size))

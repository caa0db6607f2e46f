"""Noisy labels for a dataset's training images, stored under a name that says what made them."""

import hashlib
from contextlib import suppress
from typing import Any

import numpy as np

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.data.label_sets import LabelSet, path_of, read_label_set, write_label_set
from tfnoise.labels.instance_noise import InstanceNoise
from tfnoise.labels.noise import corrupt
from tfnoise.labels.noise_models import NoiseModel, noise_model
from tfnoise.runtime.errors import Damaged, UserError, listed
from tfnoise.settings.base import absolute, as_flags
from tfnoise.settings.choices import NOISES
from tfnoise.settings.data import NoiseSettings
from tfnoise.settings.plug_ins import PlugIn, short_name
from tfnoise.storage.files import checksum, fingerprint, slug

_MOST_PIXEL_BYTES = 2 << 30


def simulate_labels(
    dataset: Dataset, settings: NoiseSettings, trust_order: bool = False, stored_as: str | None = None
) -> tuple[LabelSet, NoiseModel | None]:
    """With the transition matrix, if the noise has one."""
    train, rate, model = dataset.train, settings.noise_rate, None
    if isinstance(settings.noise, PlugIn):
        noisy, digest = _users_noise(settings.noise, dataset, settings), settings.noise.digest
        rate = float(np.mean(noisy != train.labels)) if rate is None else rate
    elif isinstance(built_in := noise_model(settings, dataset.classes, trust_order), InstanceNoise):
        noisy, rate = (
            built_in.corrupt(train.ids, train.labels, lambda rows: train[rows].pixels(), settings.seed),
            built_in.rate,
        )
        digest = "" if float(f"{rate:.4g}") == rate else fingerprint(rate)
    else:
        model = built_in
        noisy = corrupt(train.ids, train.labels, model.matrix, settings.seed)
        rate = float(1 - model.matrix.diagonal()[train.labels].mean()) if rate is None else rate
        is_plain = not (settings.hierarchy or settings.matrix) and float(f"{rate:.4g}") == rate
        digest = "" if is_plain else hashlib.sha256(model.matrix.tobytes()).hexdigest()
    clusters = f"k{settings.clusters}" if settings.clusters else ""
    words = short_name(settings.noise or ""), f"{rate:.4g}", clusters, digest[:6], f"seed{settings.seed}"
    files = [path for name in (settings.hierarchy, settings.matrix) if name and (path := absolute(name)).is_file()]
    about = {
        "classes": dataset.classes,
        "dataset": dataset.fingerprint,
        "inputs": {str(path): checksum(path) for path in files},
        "flags": as_flags({name: getattr(settings, name) for name in ("noise", *NOISES.all_flags, "seed")}),
        "requested_rate": rate,
        "clusters": model.clusters if model else [],
    }
    label_set = LabelSet(stored_as or slug("-".join(filter(None, words))), train.ids, train.labels, noisy, None, about)
    path = path_of(dataset, label_set.name)
    with suppress(Damaged, FileNotFoundError):  # a study knows a set by its file's checksum, so an equal file stays
        if (stored := read_label_set(path)).about == about and np.array_equal(stored.labels, noisy):
            return label_set, model
    write_label_set(path, label_set)
    return label_set, model


def _users_noise(noise: PlugIn, dataset: Dataset, settings: NoiseSettings) -> np.ndarray:
    train, classes = dataset.train, len(dataset.classes)
    fits = len(train) * train.rule.height * train.rule.width * 3 <= _MOST_PIXEL_BYTES
    images = train.pixels().copy() if fits else _ReadOnDemand(train)
    inputs = train.labels.copy(), images, settings.noise_rate, np.random.default_rng(settings.seed)
    noisy = np.asarray(noise.guarded(noise.load())(*inputs))
    if noisy.shape != train.labels.shape or not np.isin(noisy, range(classes)).all():
        raise UserError(
            f"{noise} must return {len(train):,} labels from 0 to {classes - 1}, but returned {noisy.dtype} values of "
            f"shape {noisy.shape}, such as {listed(np.unique(noisy.astype(str))[::-1], 5)}."
        )
    return noisy.astype(np.int64)


class _ReadOnDemand:
    """Stands in for an array of images that would not fit in memory."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, rows: Any) -> np.ndarray:
        chosen = np.arange(len(self))[rows]
        return self._examples[np.atleast_1d(chosen)].pixels()[... if chosen.ndim else 0]

"""Makes, stores and describes the codebook for a selection of examples: the work of `data_prep.targets`."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.dataset import Examples
from tfnoise.data.selection import Selection, select
from tfnoise.labels import codebooks, speech
from tfnoise.labels.draws import uniform_by_key
from tfnoise.labels.noise_models import class_distances, read_array
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import bar
from tfnoise.settings.base import absolute
from tfnoise.settings.data import CodebookSettings, TargetSettings
from tfnoise.settings.targets import GREY, HIERARCHY_TARGET, IMAGE_TARGETS, SPEECH_TARGETS, Target
from tfnoise.storage.files import checksum, fingerprint, locked, slug
from tfnoise.storage.outputs import output, refuse_inputs
from tfnoise.storage.records import read_records, write_records

_IMAGES_AT_ONCE = 256
_FLAT_GREY = 128


def make_targets(settings: TargetSettings) -> dict[str, Any]:
    """Makes the codebook that training would use, writes any export or picture, and describes it."""
    outputs = [absolute(name) for name in (settings.npy, settings.png) if name]
    refuse_inputs(outputs, (settings.source, settings.target, settings.hierarchy, settings.matrix))
    selection = select(settings)
    codebook, classes = open_codebook(selection, settings), selection.dataset.classes
    if settings.npy:
        with output(absolute(settings.npy)) as stage, stage.open("wb") as file:
            np.save(file, codebook)
    if settings.png:
        from tfnoise.reporting import figures  # Matplotlib is slow to import

        figures.save(figures.contact_sheet(codebook, classes), absolute(settings.png))
    one, other, distance = codebooks.closest_pair(codebook)
    return {
        "dataset": selection.dataset.name,
        "target": settings.target,
        "shape": list(codebook.shape),
        "range": [float(codebook.min()), float(codebook.max())],
        "entropy": codebooks.entropy(codebook),
        "smallest_distance": distance,
        "closest_classes": [classes[one], classes[other]],
    }


def open_codebook(selection: Selection, settings: CodebookSettings) -> np.ndarray:
    """[K, H, W, C] float32, from its record if that was made from the same inputs."""
    classes = selection.dataset.classes
    inputs = fingerprint(settings.target, settings.seed, _inputs(selection, settings))
    path = selection.dataset.folder / "codebooks" / f"{slug(Path(settings.target).stem)}-{inputs}.tfrecord"
    with locked(path):
        if path.exists():
            about, records = read_records(path)
            return np.stack([np.frombuffer(record["label"][0], "<f4") for record in records]).reshape(about["shape"])
        codebook = _make(selection, settings)
        codebooks.check_distinct(codebook, classes)
        write_records(
            path,
            {"target": settings.target, "seed": settings.seed, "shape": codebook.shape, "inputs": inputs},
            (
                {"class": [name.encode()], "label": [label.astype("<f4").tobytes()]}
                for name, label in zip(classes, codebook, strict=True)
            ),
        )
    return codebook


def _inputs(selection: Selection, settings: CodebookSettings) -> object:
    classes = selection.dataset.classes
    if settings.target in IMAGE_TARGETS:
        return selection.fingerprint
    if settings.target in SPEECH_TARGETS:
        files = speech.recording_files(classes, absolute(settings.speech_dir)) if settings.speech_dir else []
        return classes, [checksum(path) for path in files]
    array = _distances(settings, classes) if settings.target == HIERARCHY_TARGET else _own_array(settings, len(classes))
    return classes, hashlib.sha256(array.tobytes()).hexdigest()


def _distances(settings: CodebookSettings, classes: list[str]) -> np.ndarray:
    if len(classes) > (most := math.prod(GREY)):
        raise UserError(f"{HIERARCHY_TARGET} is limited to {most:,} classes; this dataset has {len(classes):,}.")
    return class_distances(settings, classes)


def _own_array(settings: CodebookSettings, classes: int) -> np.ndarray:
    array = read_array(absolute(settings.target))
    array = array[..., None] if array.ndim == 3 else array
    codebooks.check_shape(array, classes)
    return np.array(array, np.float32)


def _make(selection: Selection, settings: CodebookSettings) -> np.ndarray:
    classes, train = selection.dataset.classes, selection.train
    if settings.target in SPEECH_TARGETS:
        spoken = speech.speech_labels(classes, absolute(settings.speech_dir) if settings.speech_dir else None)
        return speech.shuffled(spoken, settings.seed) if settings.target == "Shuffle" else spoken
    if settings.target == HIERARCHY_TARGET:
        return codebooks.hierarchy_labels(_distances(settings, classes), settings.seed)
    if settings.target not in IMAGE_TARGETS:
        return _own_array(settings, len(classes))
    target = IMAGE_TARGETS[settings.target]
    counts = np.bincount(train.labels, minlength=len(classes))
    if (target.base != "flat" or target.value_range == 3) and not counts.all():
        raise UserError(
            f"{settings.target} is made from each class's training images, but none has the label "
            f"{listed(classes[label] for label in np.flatnonzero(counts == 0))}. Noise2_G2 needs no images."
        )
    labels = []
    with bar("Making labels", len(train)) as progress:
        for label in range(len(classes)):
            images = _class_images(train[train.labels == label], target, settings.seed)
            labels.append(codebooks.image_label(target, images, label, settings.seed))
            progress.update(counts[label])
    return np.stack(labels)


def _class_images(examples: Examples, target: Target, seed: int) -> codebooks.ClassImages:
    """Reads one image, or all of them only if the target needs their mean."""
    mean_image, mean, deviation = np.zeros(()), 0.0, 1.0
    if target.base == "mean" or target.value_range == 3:
        mean_square = 0.0
        for start in range(0, len(examples), _IMAGES_AT_ONCE):
            pixels = codebooks.in_colour_space(examples[start : start + _IMAGES_AT_ONCE].pixels(), target)
            mean_image = mean_image + pixels.sum(axis=0, dtype=np.float64) / len(examples)
            mean_square += np.square(pixels).mean(dtype=np.float64) * len(pixels) / len(examples)
        mean = float(mean_image.mean())
        deviation = max(0.0, mean_square - mean**2) ** 0.5
    if target.base == "sample":
        chosen = examples[uniform_by_key(examples.ids, seed, "codebook").argsort()[:1]]
        base = codebooks.in_colour_space(chosen.pixels(), target)[0]
    else:
        base = mean_image if target.base == "mean" else np.full(target.shape, _FLAT_GREY)
    return codebooks.ClassImages(base, mean, deviation)

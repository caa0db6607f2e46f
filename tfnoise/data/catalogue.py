"""Finds the dataset that settings name in the data folder, and bakes it if it is missing or out of date."""

import dataclasses
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.baking import BakeOptions
from tfnoise.data.dataset import MANIFEST, Dataset
from tfnoise.data.people.migration import keep_old_label_sets
from tfnoise.data.sources import EMBEDDED, Located, embedded, is_present, locate, location_of, name_of
from tfnoise.data.sources.columns import Columns
from tfnoise.data.sources.entries import content_hash
from tfnoise.data.sources.file_index import is_file_name
from tfnoise.data.subsets import SUBSET_MARK, locate_subset, subset_location
from tfnoise.data.versions import add_version, find_version, give_own_folder, history, is_dataset, latest, publish
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.base import UnsetSeed
from tfnoise.settings.data import COLUMN_FLAGS, DataSettings, SubsetSettings
from tfnoise.storage.files import fingerprint, locked, slug

_MOST_TO_UPGRADE = 200_000  # a larger dataset of format 1 is not baked again just to learn what its files hold
_FILES_COMPARED = 50


def bake_images(settings: DataSettings) -> dict[str, Any]:
    """Bakes `settings.source`, unless that is done already, and describes the dataset."""
    dataset = _open(settings, rebake=True)
    facts = ("classes", "splits", "resize", "ignored", "conflicting_labels", "in_both_splits")
    return {
        "dataset": dataset.name,
        "version": dataset.version,
        "dataset_flags": dataset.flags,
        "folder": str(dataset.folder),
        "skipped": list(dataset.manifest["skipped"]),
        "unlabelled": len(dataset.manifest.get("unlabelled", ())),
        **{key: dataset.manifest[key] for key in facts},
    }


def bake_subset(settings: SubsetSettings) -> dict[str, Any]:
    """Bakes ImageNet-100 or WikiArt's 20 styles, as in the appendices of the label noise paper."""
    fraction = 0.055 if settings.subset == "wikiart" and settings.test_fraction is None else settings.test_fraction
    return bake_images(dataclasses.replace(settings, source=subset_location(settings), test_fraction=fraction))


def open_dataset(settings: DataSettings) -> Dataset:
    """The dataset, up to date with its source and checked for damage; or the version that `NAME@VERSION` gives."""
    return _open(settings, rebake=False)


def dataset_folder(settings: DataSettings) -> Path:
    """Named after the source and any options, with a suffix if another source has taken that name."""
    if settings.dataset:
        name = settings.dataset.partition("@")[0]
        if name != slug(name):
            raise UserError(f"--dataset is a name such as {slug(settings.dataset)}; a path goes in --source.")
        return next(
            (data / name for data in settings.data_folders if _exists(data / name)), settings.data_folder / name
        )
    location = _location(settings) or EMBEDDED
    is_subset = location.startswith(SUBSET_MARK)
    name = location.removeprefix(SUBSET_MARK).partition("|")[0] if is_subset else name_of(location)
    if settings.label_column:
        name += f"-{slug(settings.label_column)}"
    if settings.image_size:
        name += f"-{settings.image_size}px"
    if settings.test_fraction is not None and not is_subset:
        name += f"-test{settings.test_fraction:g}"
    names = name, f"{name}-{fingerprint(location)[:6]}"
    folders = [data / one for one in names for data in settings.data_folders]
    known = [(folder, latest(folder)) for folder in folders if is_dataset(folder)]
    for is_its_own in (lambda dataset: dataset.source == location, lambda dataset: _has_moved(dataset, location)):
        for folder in (folder for folder, dataset in known if dataset and is_its_own(dataset)):
            return folder
    is_taken = any(dataset for folder, dataset in known if folder.name == name) or (
        folders[0].exists() and not is_dataset(folders[0])
    )
    return next((folder for folder, dataset in known if not dataset), settings.data_folder / names[is_taken])


def conflict(settings: DataSettings, dataset: Dataset) -> str | None:
    """How the settings ask for another size or split than the dataset has."""
    before = BakeOptions(**dataset.manifest["options"])
    if settings.image_size and (settings.image_size,) * 2 != (dataset.rule.height, dataset.rule.width):
        return "was baked at another --image_size"
    if settings.test_fraction not in (None, before.test_fraction) and dataset.manifest["split_by_content"]:
        return "was split by another --test_fraction"
    other_columns = [name for name in COLUMN_FLAGS if getattr(settings, name) not in (None, getattr(before, name))]
    return f"was read with another --{other_columns[0]}" if other_columns else None


def is_outdated(dataset: Dataset) -> bool:
    """Whether there is a later version, or would be if the source were baked."""
    try:
        origin = own_origin(dataset)
    except UserError:
        return True
    is_stale = origin and origin.stamp != dataset.manifest["source"]["stamp"]
    return bool(is_stale) or (latest(dataset.folder) or dataset).version != dataset.version


def _open(settings: DataSettings, rebake: bool) -> Dataset:
    """`rebake` is for the command whose job is baking: it mends damage, and a seed given to it decides the split.

    Elsewhere the seed leaves the split alone, so that runs with different seeds are scored on the same images.
    """
    folder, location = dataset_folder(settings), _location(settings)
    if not (location or _exists(folder)):
        baked = sorted(path.name for data in settings.data_folders for path in data.glob("[!.]*") if is_dataset(path))
        raise UserError(
            f"There is no dataset {folder.name} in {folder.parent} (it has: {listed(baked, 20) or 'none'}). "
            "Give --source to bake it."
        )
    if version := (settings.dataset or "").partition("@")[2]:
        dataset, is_new = _earlier(folder, version), False
        if reason := conflict(settings, dataset):
            raise UserError(f"Dataset {settings.dataset} {reason}. Leave that flag out.")
    else:
        is_read_only = folder.exists() and not os.access(folder.parent, os.W_OK)
        with nullcontext() if is_read_only else locked(folder):
            dataset, is_new = _up_to_date(folder, location, settings, rebake, is_read_only)
    if not is_new:  # outside the lock, so that many jobs can check at once
        dataset.verify()
    if settings.test_fraction is not None and not dataset.manifest["split_by_content"]:
        say("The source has its own test split, so --test_fraction does not apply.")
    return dataset


def _earlier(folder: Path, version: str) -> Dataset:
    dataset = find_version(folder, version)
    if dataset is None or dataset.is_freed:
        versions = listed((one.version for one in history(folder) if not one.is_freed), 20)
        raise UserError(f"Dataset {folder.name} has no version {version} (it has, from the latest: {versions}).")
    return dataset


def _up_to_date(
    folder: Path, location: str | None, settings: DataSettings, rebake: bool, is_read_only: bool
) -> tuple[Dataset, bool]:
    """The latest version, and whether it had to be baked."""
    old = latest(folder)
    if old is None:
        if folder.exists() and not is_dataset(folder) and any(folder.iterdir()):
            raise UserError(f"{folder} exists and is not a baked dataset. Choose another --dataset or --data_dir.")
        if location is None:
            raise UserError(f"{folder / MANIFEST} is damaged. Give --source to bake it again; its labels are safe.")
        options = _options(settings, BakeOptions(), rebake)
        return _baked(_locate(location, options.columns), options, None, folder), True
    if location not in (None, old.source) and not _has_moved(old, location or "", may_be_a_copy=True):
        raise UserError(
            f"Dataset {old.name} was baked from {old.source}, not from {location}. Choose another --dataset. "
            "People's labels follow their pictures there."
        )
    before = BakeOptions(**old.manifest["options"])
    options, reason = _options(settings, before, rebake), conflict(settings, old)
    if reason and not rebake:
        raise UserError(
            f"Dataset {old.name} {reason}. Leave that flag out, give --source with a new --dataset name, or make a "
            "new version with `tfnoise images`."
        )
    if options.split_seed != before.split_seed and old.manifest["split_by_content"]:
        reason = "was split by another --seed"
    if rebake and old.damaged_files:
        reason = f"has damaged files ({listed(old.damaged_files)})"
    origin = _origin(old, location, options.columns)
    reason = reason or (_staleness(old, origin, is_read_only) if origin else None)
    if reason:
        if origin is None:
            raise UserError(f"Dataset {old.name} {reason}, and its source is gone. Give --source to bake it again.")
        say(f"Baking {old.name} again: it {reason}.")
        return _baked(origin, options, old, folder), True
    if not is_read_only:
        old = give_own_folder(old) if old.path == folder else old
        keep_old_label_sets(old)
        if rebake or (origin and origin.location != old.source):
            old.manifest["source"]["location"] = old.source = origin.location if origin else old.source
            publish(old)
    return old, False


def _baked(origin: Located, options: BakeOptions, previous: Dataset | None, folder: Path) -> Dataset:
    dataset = add_version(origin, options, previous, folder)
    keep_old_label_sets(dataset)
    return dataset


def own_origin(dataset: Dataset) -> Located | None:
    """The source that it was baked from, as it is now; or None if that is gone."""
    return _origin(dataset, None, BakeOptions(**dataset.manifest["options"]).columns)


def _origin(dataset: Dataset, location: str | None, columns: Columns) -> Located | None:
    """The source to compare the dataset with, or None if it is gone."""
    if location is None and not _is_present(dataset.source):
        return None
    try:
        return _locate(location or dataset.source, columns)
    except UserError as error:
        if location or "listing" in dataset.manifest["source"]:
            raise
        say(f"{error}\nDataset {dataset.name} is used as an earlier release baked it.")
        return None


def _staleness(dataset: Dataset, origin: Located, is_read_only: bool) -> str | None:
    source = dataset.manifest["source"]
    if is_read_only and origin.stamp == source["stamp"]:
        return None
    if origin.stamp != source["stamp"] or origin.listing != source.get("listing", origin.listing):
        return "was baked before its source changed"
    is_cheap = sum(dataset.manifest["splits"].values()) <= _MOST_TO_UPGRADE and not origin.location.startswith("tfds:")
    return "is from an earlier release" if "listing" not in source and is_cheap else None


def _has_moved(dataset: Dataset, location: str, may_be_a_copy: bool = False) -> bool:
    """Whether the dataset's source is now at this place: unchanged or, if the old place is gone, with its pictures."""
    is_gone = not _is_present(dataset.source)
    if not (is_gone or may_be_a_copy):
        return False
    try:
        origin = _locate(location, BakeOptions(**dataset.manifest["options"]).columns)
    except UserError:
        return False
    if origin.stamp == dataset.manifest["source"]["stamp"]:
        return True
    files = [file for file, state in origin.states.items() if is_file_name(file) and state.size >= 0]
    hashes = np.array([content_hash(file) for file in files[:: max(1, len(files) // _FILES_COMPARED)]], np.uint64)
    return bool(is_gone and dataset.origins and len(hashes) and np.isin(hashes, dataset.pictures.hashes).mean() >= 0.5)


def _options(settings: DataSettings, before: BakeOptions, rebake: bool) -> BakeOptions:
    """What the settings ask for; where they are silent, what the dataset was baked with."""
    given = {name: getattr(settings, name) for name in ("image_size", "test_fraction", *COLUMN_FLAGS)}
    given["split_seed"] = settings.seed if rebake and not isinstance(settings.seed, UnsetSeed) else None
    given["skip_bad"] = settings.skip_bad or (before.skip_bad and not settings.source)
    return dataclasses.replace(before, **{name: value for name, value in given.items() if value is not None})


def _location(settings: DataSettings) -> str | None:
    if not settings.source:
        return EMBEDDED if settings.dataset in (None, embedded.NAME) else None
    return settings.source if settings.source.startswith(SUBSET_MARK) else location_of(settings.source)


def _locate(location: str, columns: Columns) -> Located:
    return locate_subset(location) if location.startswith(SUBSET_MARK) else locate(location, columns)


def _is_present(location: str) -> bool:
    return is_present(location.rpartition("|")[2] if location.startswith(SUBSET_MARK) else location)


def _exists(folder: Path) -> bool:
    return is_dataset(folder) or folder.with_name(f".{folder.name}.old").exists()

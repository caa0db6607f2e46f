"""Finds the dataset that settings name in the data folder, and bakes it if it is missing or out of date."""

import dataclasses
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tfnoise.data.baking import BakeOptions, bake
from tfnoise.data.dataset import MANIFEST, Dataset
from tfnoise.data.sources import EMBEDDED, Located, embedded, is_present, locate
from tfnoise.data.subsets import SUBSET_MARK, locate_subset, subset_location
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import say
from tfnoise.settings.data import DataSettings, SubsetSettings
from tfnoise.storage.files import fingerprint, locked, slug, write_json


def bake_images(settings: DataSettings) -> dict[str, Any]:
    """Bakes `settings.source`, unless that is done already, and describes the dataset."""
    dataset = _open(settings, rebake=True)
    facts = ("classes", "splits", "resize", "ignored", "conflicting_labels", "in_both_splits")
    return {
        "dataset": dataset.name,
        "folder": str(dataset.folder),
        "skipped": list(dataset.manifest["skipped"]),
        **{key: dataset.manifest[key] for key in facts},
    }


def bake_subset(settings: SubsetSettings) -> dict[str, Any]:
    """Bakes ImageNet-100 or WikiArt's 20 styles, as in the appendices of the label noise paper."""
    fraction = 0.055 if settings.subset == "wikiart" and settings.test_fraction is None else settings.test_fraction
    return bake_images(dataclasses.replace(settings, source=subset_location(settings), test_fraction=fraction))


def open_dataset(settings: DataSettings) -> Dataset:
    """The dataset, up to date with its source and checked for damage."""
    return _open(settings, rebake=False)


def _open(settings: DataSettings, rebake: bool) -> Dataset:
    """`rebake` is for the command whose job is baking: it mends damage, and its seed decides the split.

    Elsewhere the seed leaves the split alone, so that runs with different seeds are scored on the same images.
    """
    if settings.dataset and settings.dataset != slug(settings.dataset):
        raise UserError(f"--dataset is a name such as {slug(settings.dataset)}; a path goes in --source.")
    is_default = not settings.source and settings.dataset in (None, embedded.NAME)
    origin = _locate(EMBEDDED) if is_default else _locate(settings.source) if settings.source else None
    folder = settings.data_folder / settings.dataset if settings.dataset else _folder_for(origin, settings)
    if origin is None and not (folder / MANIFEST).exists() and not any(folder.parent.glob(f".{folder.name}.old")):
        baked = sorted(path.parent.name for path in settings.data_folder.glob(f"[!.]*/{MANIFEST}"))
        raise UserError(
            f"There is no dataset {folder.name} in {folder.parent} (it has: {listed(baked, 20) or 'none'}). "
            "Give --source to bake it."
        )
    with nullcontext() if folder.exists() and not os.access(folder.parent, os.W_OK) else locked(folder):
        dataset, is_new = _up_to_date(folder, origin, settings, rebake)
    if not (is_new or rebake):  # outside the lock, so that many jobs can check at once
        dataset.verify()
    if settings.test_fraction is not None and not dataset.manifest["split_by_content"]:
        say("The source has its own test split, so --test_fraction does not apply.")
    return dataset


def _up_to_date(folder: Path, origin: Located | None, settings: DataSettings, rebake: bool) -> tuple[Dataset, bool]:
    """The dataset in `folder`, and whether it had to be baked."""
    old = Dataset(folder) if (folder / MANIFEST).exists() else None
    if old is None and folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} exists and is not a baked dataset. Choose another --dataset or --data_dir.")
    options = _options(settings, old, rebake)
    if old is not None:
        origin = _origin_of(old, origin)
        reason = _reason_to_bake_again(old, origin, options, rebake)
        if reason is None:
            return old, False
        if origin is None:
            raise UserError(f"Dataset {old.name} {reason}, and its source is gone. Give --source to bake it again.")
        say(f"Baking {old.name} again: it {reason}.")
    assert origin is not None
    bake(origin, options, folder)
    return Dataset(folder), True


def _locate(source: str) -> Located:
    return locate_subset(source) if source.startswith(SUBSET_MARK) else locate(source)


def _folder_for(origin: Located | None, settings: DataSettings) -> Path:
    """Named after the source and any options, with a suffix if another source has taken that name."""
    assert origin is not None
    name = origin.name
    if settings.image_size:
        name += f"-{settings.image_size}px"
    if settings.test_fraction is not None and not origin.location.startswith(SUBSET_MARK):
        name += f"-test{settings.test_fraction:g}"
    folder = settings.data_folder / name
    if not folder.exists() or ((folder / MANIFEST).exists() and _is_same_source(Dataset(folder), origin)):
        return folder
    return folder.with_name(f"{name}-{fingerprint(origin.location)[:6]}")


def _is_same_source(dataset: Dataset, origin: Located) -> bool:
    """In the same place, or moved unchanged."""
    source = dataset.manifest["source"]
    return source["location"] == origin.location or (
        source["stamp"] == origin.stamp and not is_present(source["location"])
    )


def _origin_of(dataset: Dataset, given: Located | None) -> Located | None:
    """The source to compare the dataset with, or None if it is gone."""
    source = dataset.manifest["source"]
    if given is None:
        path = (
            source["location"].rpartition("|")[2] if source["location"].startswith(SUBSET_MARK) else source["location"]
        )
        return _locate(source["location"]) if is_present(path) else None
    if source["location"] != given.location:
        if source["stamp"] != given.stamp:
            raise UserError(
                f"Dataset {dataset.name} was baked from {source['location']}, not from {given.location}. "
                f"Choose another --dataset, or delete {dataset.folder} (its label sets too) to replace it."
            )
        source["location"] = given.location
        write_json(dataset.folder / MANIFEST, dataset.manifest)
    return given


def _options(settings: DataSettings, old: Dataset | None, rebake: bool) -> BakeOptions:
    """What the settings ask for; where they are silent, what the dataset was baked with."""
    before = BakeOptions(**old.manifest["options"]) if old else BakeOptions()
    return BakeOptions(
        settings.image_size or before.image_size,
        before.test_fraction if settings.test_fraction is None else settings.test_fraction,
        settings.seed if rebake and (settings.source or settings.seed) else before.split_seed,
        settings.skip_bad or (before.skip_bad and not settings.source),
    )


def _reason_to_bake_again(old: Dataset, origin: Located | None, options: BakeOptions, rebake: bool) -> str | None:
    before = BakeOptions(**old.manifest["options"])
    other_size = options.image_size and (options.image_size,) * 2 != (old.rule.height, old.rule.width)
    other_split = (options.test_fraction, options.split_seed) != (before.test_fraction, before.split_seed)
    if other_size or (other_split and old.manifest["split_by_content"]):
        reason = "was baked at another --image_size" if other_size else "was split by another --test_fraction or --seed"
        if rebake:
            return reason
        raise UserError(
            f"Dataset {old.name} {reason}, and runs may depend on it. Leave that flag out, give --source with a new "
            "--dataset name, or replace the dataset with `tfnoise images`."
        )
    if origin and origin.stamp != old.manifest["source"]["stamp"]:
        return "is older than a change to its source"
    if rebake and (damaged := old.damaged_files()):
        return f"has damaged files ({listed(damaged)})"
    return None

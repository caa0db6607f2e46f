"""The versions of a dataset.

Each has a folder of its own. The dataset's folder shows the latest under the same names, for other programs to read.
"""

from contextlib import suppress
from pathlib import Path

from tfnoise.data.baking import BakeOptions, bake, remarks
from tfnoise.data.dataset import MANIFEST, ORIGINS, SPLITS, VERSIONS, Dataset
from tfnoise.data.sources import Located
from tfnoise.runtime.errors import Damaged
from tfnoise.runtime.progress import say
from tfnoise.storage.files import link, scratch_beside, slug, staged, write_json

UNLISTED_RUNS = "unlisted-runs"  # marks a version from before runs were listed
_KEPT_WHEN_BAKED_AGAIN = ("shards", "crc32", "copies", "mirrored_copies")


def is_dataset(folder: Path) -> bool:
    return (folder / VERSIONS).is_dir() or (folder / "train-index.npz").exists()


def latest(folder: Path) -> Dataset | None:
    """None if there is none, or if damage has left no manifest."""
    if not is_dataset(folder):
        return None
    return _opened(folder, folder / MANIFEST) or next(iter(_stored(folder)), None)


def history(folder: Path) -> list[Dataset]:
    """Every version, freed or not, the latest first."""
    first = latest(folder)
    return [first, *(one for one in _stored(folder) if one.version != first.version)] if first else []


def find_version(folder: Path, version: str) -> Dataset | None:
    """By its fingerprint, or the first eight digits of that. It may have been freed."""
    if (first := latest(folder)) and first.version == version[:8]:
        return first
    return _opened(folder, folder / VERSIONS / slug(version[:8]) / MANIFEST)


def add_version(origin: Located, options: BakeOptions, previous: Dataset | None, folder: Path) -> Dataset:
    """Bakes the source, and makes that the latest version. The caller has locked `folder`."""
    if previous and previous.path == folder:
        previous = give_own_folder(previous)
    with scratch_beside(folder) as stage:
        manifest = bake(origin, options, previous, stage)
        path = folder / VERSIONS / manifest["fingerprint"][:8]
        same = _opened(folder, path / MANIFEST)
        if same and not same.damaged_files:  # jobs may be reading it, and runs hold images out by its copies
            manifest |= {key: same.manifest.get(key, []) for key in _KEPT_WHEN_BAKED_AGAIN}
            (stage / ORIGINS).replace(path / ORIGINS)
            write_json(path / MANIFEST, manifest)
        else:
            write_json(stage / MANIFEST, manifest)
            with staged(path) as whole:
                stage.rename(whole)
    publish(dataset := Dataset(folder, path / MANIFEST))
    for line in remarks(manifest):
        say(line)
    return dataset


def give_own_folder(dataset: Dataset) -> Dataset:
    """Gives a dataset of format 1 the folder of a version. Its files stay where they are too."""
    with staged(dataset.folder / VERSIONS / dataset.version) as stage:
        stage.mkdir()
        for name in (name for name in dataset.manifest["crc32"] if (dataset.folder / name).is_file()):
            link(dataset.folder / name, stage / name)
        write_json(stage / MANIFEST, dataset.manifest)
        (stage / UNLISTED_RUNS).touch()
    return Dataset(dataset.folder, dataset.folder / MANIFEST)


def publish(dataset: Dataset) -> None:
    """The manifest comes last, so a stop on the way leaves the version before as the latest."""
    for name in dataset.manifest["crc32"]:
        link(dataset.path / name, dataset.folder / name)
    for path in (path for split in SPLITS for path in dataset.folder.glob(f"{split}-*.tfrecord")):
        if path.name not in dataset.manifest["crc32"]:
            path.unlink()
    write_json(dataset.folder / MANIFEST, dataset.manifest)


def _stored(folder: Path) -> list[Dataset]:
    opened = (_opened(folder, manifest) for manifest in (folder / VERSIONS).glob(f"[!.]*/{MANIFEST}"))
    return sorted(filter(None, opened), key=lambda dataset: -dataset.baked_at)


def _opened(folder: Path, manifest: Path) -> Dataset | None:
    with suppress(Damaged, FileNotFoundError):
        return Dataset(folder, manifest)
    return None

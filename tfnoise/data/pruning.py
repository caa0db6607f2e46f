"""Which runs use a version of a dataset, and freeing the others: the work of `data_prep.prune`."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfnoise.data.dataset import Dataset
from tfnoise.data.versions import UNLISTED_RUNS, history, is_dataset
from tfnoise.runtime.errors import UserError
from tfnoise.settings.base import absolute
from tfnoise.settings.data import PruneSettings
from tfnoise.storage.files import fingerprint, link, locked, read_json, slug, write_json
from tfnoise.storage.run_files import DESCRIPTION

_USERS = "runs"
_CLAIM = ".dataset-version"  # in a run: a second name for its entry in the dataset, which shows that it was only moved


def claim(dataset: Dataset, run: Path) -> None:
    """Notes that a run uses this version, so that `prune` keeps it."""
    entry = dataset.folder / _USERS / f"{dataset.version}-{fingerprint(run)}.json"
    with suppress(OSError):  # a dataset that cannot be written cannot be pruned either
        if not entry.exists():
            write_json(entry, {"run": str(run)})
        if not (run / _CLAIM).exists():
            link(entry, run / _CLAIM)


def prune(settings: PruneSettings) -> dict[str, Any]:
    """Frees the images of each version that is not the latest and that no run uses."""
    pattern = slug(settings.dataset) if settings.dataset else "[!.]*"
    folders = [path for data in settings.data_folders for path in sorted(data.glob(pattern)) if is_dataset(path)]
    if settings.dataset and not folders:
        raise UserError(f"There is no dataset {settings.dataset} in {settings.data_folder}.")
    if missing := [path for path in settings.paths if not absolute(path).is_dir()]:
        raise UserError(f"{missing[0]} is not a folder. Give the folders that hold your runs.")
    found = {
        _version_of(file.parent): file.parent
        for path in settings.paths or ["."]
        for file in absolute(path).rglob(DESCRIPTION)
    }
    freed, kept, size = [], [], 0
    for folder in folders:
        with locked(folder):
            links: Counter[int] = Counter()
            for version in (one for one in history(folder)[1:] if not one.is_freed):
                name = f"{version.name}@{version.version}"
                if version.version in found or _is_claimed(version):
                    kept.append({"version": name, "reason": f"{found.get(version.version, 'a run')} uses those images"})
                elif (version.path / UNLISTED_RUNS).exists() and not settings.paths:
                    kept.append({"version": name, "reason": "older runs may use it; name the folders that hold yours"})
                else:
                    freed.append(name)
                    size += _free(version, links, settings.dry_run)
    return {"freed": freed, "kept": kept, "bytes": size, "dry_run": settings.dry_run}


def _free(version: Dataset, links: Counter[int], dry_run: bool) -> int:
    """Returns the bytes of the shards that no other version shares. `links` counts what a dry run would remove."""
    size = 0
    for path in (
        path
        for name in version.manifest["crc32"]
        if (path := version.path / name).suffix == ".tfrecord" and path.exists()
    ):
        status = path.stat()
        size += status.st_size * (status.st_nlink - links[status.st_ino] == 1)
        if dry_run:
            links[status.st_ino] += 1
        else:
            path.unlink()
    return size


def _is_claimed(version: Dataset) -> bool:
    entries = (version.folder / _USERS).glob(f"{version.version}-*.json")
    return any(
        one.stat().st_nlink > 1 or _version_of(Path(read_json(one)["run"])) == version.version for one in entries
    )


def _version_of(run: Path) -> str | None:
    with suppress(OSError, UserError, KeyError):  # other tools have a run.json too
        return read_json(run / DESCRIPTION)["dataset"]["fingerprint"][:8]
    return None

"""Makes a version of a dataset from a source."""

import dataclasses
import hashlib
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data import shards
from tfnoise.data.changes import change_times
from tfnoise.data.dataset import MANIFEST, ORIGINS, SPLITS, Dataset
from tfnoise.data.duplicates import group_copies
from tfnoise.data.images import ResizeRule, bits_for
from tfnoise.data.intake import Intake
from tfnoise.data.pictures import Files, Pictures, follow
from tfnoise.data.shards import ShardWriter, read_places, write_index
from tfnoise.data.sources import Located
from tfnoise.data.sources.columns import Columns
from tfnoise.data.sources.entries import Source
from tfnoise.data.splitting import choose_test, copies
from tfnoise.labels.draws import uniform_by_key
from tfnoise.runtime.errors import UserError, listed
from tfnoise.storage.arrays import write_arrays
from tfnoise.storage.files import checksum, fingerprint, link

_LARGE_GROUP = 0.02  # of all images


@dataclasses.dataclass(frozen=True)
class BakeOptions:
    image_size: int | None = None
    test_fraction: float = 0.2
    split_seed: int = 0
    skip_bad: bool = False
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None

    @property
    def columns(self) -> Columns:
        return Columns(self.path_column, self.label_column, self.split_column)

    @property
    def split(self) -> tuple[float, int]:
        return self.test_fraction, self.split_seed


def bake(origin: Located, options: BakeOptions, previous: Dataset | None, folder: Path) -> dict[str, Any]:
    """Writes a version's files into an empty folder, and returns its manifest. It shares shards with `previous`."""
    scratch, baked_at = folder / "scratch", time.time_ns()
    source, intake, rule = _take_in(origin, options, previous, scratch)
    taken = intake.taken
    ids, labels = np.array([one.id for one in taken], object), np.array([one.label for one in taken], np.int64)
    hashes = [(one.encoded.file_hash, one.encoded.image_hash) for one in taken]
    pictures, areas = (
        Pictures.of(hashes, (one.encoded.signature for one in taken)),
        np.array([one.encoded.area for one in taken]),
    )
    files = Files(ids, np.array(source.classes, object)[labels], pictures)
    plain, groups = group_copies(pictures.signatures)
    previous = previous if previous and (previous.origins or not previous.damaged_files) else None
    earlier = _earlier_rows(previous, files)

    we_split, is_test = taken[0].split is None, np.array([one.split == "test" for one in taken])
    if we_split:
        sides = np.full(len(taken), -1)
        if (
            previous
            and previous.manifest["split_by_content"]
            and BakeOptions(**previous.manifest["options"]).split == options.split
        ):
            sides = np.where(earlier < 0, -1, earlier >= previous.manifest["splits"]["train"])
        draws = uniform_by_key((f"{own:016x}" for own, _ in hashes), options.split_seed, "split")
        is_test = choose_test(draws, areas, groups, labels, sides, options.test_fraction)

    manifest = _write_splits(intake, is_test, source.classes, rule, folder, scratch)
    shutil.rmtree(scratch)
    origins = vars(pictures) | {"areas": areas, "states": np.array([one.state for one in taken], np.int64)}
    origins |= change_times(previous, earlier, files, taken, origin, baked_at)
    order = np.argsort(is_test, kind="stable")
    write_arrays(folder / ORIGINS, {name: values[order] for name, values in origins.items()})
    return manifest | {
        "classes": source.classes,
        "resize": rule.to_json(),
        "split_by_content": we_split,
        "skipped": intake.unreadable,
        "ignored": dict(sorted(source.ignored.items())),
        "unlabelled": source.unlabelled,
        "copies": copies(ids, plain),
        "mirrored_copies": copies(ids, groups, plain),
        "conflicting_labels": copies(ids, plain, labels),
        "in_both_splits": copies(ids, groups, is_test * 1),
        "notes": source.notes,
        "source": {"location": origin.location, "stamp": origin.stamp, "listing": origin.listing},
        "options": dataclasses.asdict(options),
        "baked_at": baked_at,
    }


def remarks(manifest: dict[str, Any]) -> Iterator[str]:
    yield from manifest["notes"]
    if unlabelled := manifest["unlabelled"]:
        yield f"Unlabelled images are left out ({len(unlabelled)}; {MANIFEST} lists all): {listed(unlabelled)}."
    largest: list[str] = max(manifest["copies"] + manifest.get("mirrored_copies", []), key=len, default=[])
    if manifest["split_by_content"] and len(largest) > max(10, _LARGE_GROUP * sum(manifest["splits"].values())):
        yield (
            f"{len(largest)} images look like copies of {largest[0]}, so all are on one side of the split. "
            "If they are different pictures, make train and test folders yourself."
        )
    if manifest["ignored"]:
        yield f"Ignored files: {listed((f'{count} {kind}' for kind, count in manifest['ignored'].items()), 20)}."
    for image, problem in manifest["skipped"].items():
        yield f"Skipped {image}: {problem}"
    for key, wording in (
        ("conflicting_labels", "conflicting labels"),
        ("in_both_splits", "copies in train and in test"),
    ):
        if manifest[key]:
            examples = listed((" = ".join(ids[:3]) for ids in manifest[key]), 5)
            yield f"Images with {wording} ({len(manifest[key])}; {key} in {MANIFEST} lists all): {examples}."


def _take_in(
    origin: Located, options: BakeOptions, previous: Dataset | None, scratch: Path, bits: int | None = None
) -> tuple[Source, Intake, ResizeRule]:
    """The bits that deep images use are known only once all are read, so a first bake of them reads them twice."""
    shutil.rmtree(scratch, ignore_errors=True)
    (scratch / "source").mkdir(parents=True)
    source = origin.read(scratch / "source")
    if len(source.classes) < 2:
        raise UserError(f"A classifier needs two classes or more, but the source has: {listed(source.classes)}.")
    intake = Intake(origin, source, previous, scratch)
    rule = intake.rule(options.image_size, bits or (previous.rule.bits if previous else None))
    intake.run(rule)
    allowed = {*source.known_bad, *(previous.manifest["skipped"] if previous else ())}
    bad = "".join(f"\n  {image}: {problem}" for image, problem in intake.unreadable.items())
    if not (options.skip_bad or allowed.issuperset(intake.unreadable)):
        raise UserError(
            f"{len(intake.unreadable)} files cannot be read. Mend them, or add --skip_bad to leave them out.{bad}"
        )
    peaks = {one.id: one.encoded.brightest for one in intake.taken if one.encoded.brightest is not None}
    if peaks and not rule.bits:
        return _take_in(origin, options, previous, scratch, bits_for(max(peaks.values())))
    if clipped := [image for image, peak in peaks.items() if peak > 2 ** (rule.bits or 0) - 1]:
        source.notes.append(
            f"{len(clipped)} images are brighter than the {rule.bits} bits of the first bake, and are clipped: "
            f"{listed(clipped, 3)}. A new --dataset name measures the bits again."
        )
    trained = {one.label for one in intake.taken if one.split != "test"}
    if empty := [name for label, name in enumerate(source.classes) if label not in trained]:
        if bad or not trained:
            raise UserError(f"No training image of {listed(empty)} can be read. Mend or remove that class.{bad}")
        source.notes.append(f"These classes have no training images: {listed(empty)}.")
    return source, intake, rule


def _earlier_rows(previous: Dataset | None, files: Files) -> np.ndarray:
    with suppress(UserError):  # a damaged index
        if previous:
            return follow(previous.files, files)
    return np.full(len(files.ids), -1)


def _write_splits(
    intake: Intake, is_test: np.ndarray, classes: list[str], rule: ResizeRule, folder: Path, scratch: Path
) -> dict[str, Any]:
    """A shard is kept if all its records still hold. The images of the others are copied into new ones."""
    taken, splits = intake.taken, [SPLITS[side] for side in is_test.tolist()]
    holding = Counter(
        one.place.path for one, split in zip(taken, splits, strict=True) if one.record == (one.id, one.label, split)
    )
    # Small shards of earlier versions are merged, or each added photo would leave one behind.
    kept = {
        path
        for path, count in holding.items()
        if count == intake.records[path] and (path.parent == scratch or path.stat().st_size > shards.SHARD_BYTES // 4)
    }
    digest, places = hashlib.sha256(), []
    with closing(ShardWriter(scratch, "train", rule)) as train, closing(ShardWriter(scratch, "test", rule)) as test:
        for one, split, image in zip(taken, splits, read_places(one.place for one in taken), strict=True):
            digest.update(f"{one.id}\0{one.label}\0{split}\0".encode())
            digest.update(image)
            is_kept = one.place.path in kept and one.record == (one.id, one.label, split)
            writer = test if split == "test" else train
            places.append(one.place if is_kept else writer.add(one.id, one.label, image, *one.encoded[1:3]))
    content = fingerprint(digest.hexdigest(), classes, rule, *([rule.bits] if rule.bits not in (None, 16) else []))

    known, checksums, names = intake.checksums | train.checksums | test.checksums, {}, {}
    for split in SPLITS:
        mine = [(one, place) for one, place, own in zip(taken, places, splits, strict=True) if own == split]
        numbers = {path: number for number, path in enumerate(dict.fromkeys(place.path for _, place in mine))}
        names[split] = [f"{split}-{number:05d}-{content[:8]}.tfrecord" for number in numbers.values()]
        for path, name in zip(numbers, names[split], strict=True):
            path.rename(folder / name) if path.parent == scratch else link(path, folder / name)
            checksums[name] = known[path]
        rows = [(one.label, numbers[place.path], *place[1:], *one.encoded[1:3]) for one, place in mine]
        write_index(index := folder / f"{split}-index.npz", [one.id for one, _ in mine], rows)
        checksums[index.name] = checksum(index)
    counts = {split: splits.count(split) for split in SPLITS}
    return {"fingerprint": content, "splits": counts, "shards": names, "crc32": dict(sorted(checksums.items()))}

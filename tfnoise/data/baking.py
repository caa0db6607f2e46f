"""Streams a source into a dataset folder."""

import dataclasses
import hashlib
import itertools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise.data.dataset import MANIFEST, SPLITS
from tfnoise.data.encoding import Encoded, Unreadable, encode_all, image_size
from tfnoise.data.images import ResizeRule
from tfnoise.data.records import ShardWriter
from tfnoise.data.sources import Located
from tfnoise.data.sources.entries import Entry, Source
from tfnoise.data.splitting import Census, with_splits
from tfnoise.runtime.errors import UserError, listed
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.base import SMALLEST_IMAGE
from tfnoise.storage.files import checksum, fingerprint, staged, write_json

LABELS_FOLDER = "labels"
_SIZE_SAMPLE = 256
_LARGE_GROUP = 0.02  # of all images
_LARGE_PIXELS = 200 * 200


@dataclasses.dataclass(frozen=True)
class BakeOptions:
    image_size: int | None = None
    test_fraction: float = 0.2
    split_seed: int = 0
    skip_bad: bool = False


def bake(origin: Located, options: BakeOptions, folder: Path) -> None:
    """Makes or replaces the dataset in `folder`, which the caller has locked. Its label sets are kept."""
    with staged(folder) as stage:
        scratch = stage / "scratch"
        scratch.mkdir(parents=True)
        manifest = _write_shards(origin.read(scratch), options, stage, scratch)
        shutil.rmtree(scratch)
        manifest |= {
            "source": {"location": origin.location, "stamp": origin.stamp},
            "options": dataclasses.asdict(options),
            "crc32": {path.name: checksum(path) for path in sorted(stage.iterdir())},
        }
        write_json(stage / MANIFEST, manifest)
        if (folder / LABELS_FOLDER).exists():
            shutil.copytree(folder / LABELS_FOLDER, stage / LABELS_FOLDER)
    for line in _remarks(manifest):
        say(line)


def _write_shards(source: Source, options: BakeOptions, folder: Path, scratch: Path) -> dict[str, Any]:
    if len(source.classes) < 2:
        raise UserError(f"A classifier needs two classes or more, but the source has: {listed(source.classes)}.")
    entries, sample = _peek(source.entries)
    sizes = [size for size in map(image_size, sample) if size] or [(SMALLEST_IMAGE, SMALLEST_IMAGE)]
    rule = ResizeRule.square(options.image_size) if options.image_size else ResizeRule.suiting(sizes, SMALLEST_IMAGE)
    results = encode_all(entries, rule, source.count, large=np.prod(sizes, axis=1).mean() > _LARGE_PIXELS)

    census, digest = Census(), hashlib.sha256()
    skipped: list[Unreadable] = []
    examples = census.watch(_readable(results, source, options.skip_bad, skipped))
    we_split = sample[0].split is None
    if we_split:
        examples = with_splits(examples, census, options.test_fraction, options.split_seed, scratch)
    encoding = "jpeg" if rule.is_photo else "raw"
    with ShardWriter(folder, "train", encoding) as train, ShardWriter(folder, "test", encoding) as test:
        for example in examples:
            (test if example.split == "test" else train).add(example)
            digest.update(f"{example.id}\0{example.label}\0{example.split}\0".encode() + example.image)

    content = fingerprint(digest.hexdigest(), source.classes, rule)
    writers = dict(zip(SPLITS, (train, test), strict=True))
    return {
        "fingerprint": content,
        "classes": source.classes,
        "resize": dataclasses.asdict(rule),
        "splits": {split: len(writer.ids) for split, writer in writers.items()},
        # With the fingerprint in the names, a running job can never read a later bake by an earlier index.
        "shards": {
            split: [path.rename(path.with_stem(f"{path.stem}-{content[:8]}")).name for path in writer.shards]
            for split, writer in writers.items()
        },
        "split_by_content": we_split,
        "skipped": dict(skipped),
        "ignored": dict(sorted(source.ignored.items())),
        "copies": census.copies(),
        "conflicting_labels": census.copies(differing_in="label"),
        "in_both_splits": census.copies(differing_in="split"),
        "notes": source.notes,
    }


def _peek(entries: Iterable[Entry]) -> tuple[Iterable[Entry], list[Entry]]:
    """The entries, and a sample of them: from throughout a list, or from the start of a stream."""
    if isinstance(entries, list):
        return entries, entries[:: max(1, len(entries) // _SIZE_SAMPLE)]
    stream = iter(entries)
    sample = list(itertools.islice(stream, _SIZE_SAMPLE))
    return itertools.chain(sample, stream), sample


def _readable(
    results: Iterable[Encoded | Unreadable], source: Source, skip_bad: bool, bad: list[Unreadable]
) -> Iterator[Encoded]:
    """Passes on the good images and notes the `bad`, so that all of those can be named at once."""
    trained = set()
    with bar("Baking", source.count) as progress:
        for result in results:
            progress.update()
            if isinstance(result, Unreadable):
                bad.append(result)
                continue
            if result.split != "test":
                trained.add(result.label)
            if skip_bad or not bad:
                yield result
    names = "".join(f"\n  {image}: {problem}" for image, problem in bad)
    if bad and not skip_bad:
        raise UserError(f"{len(bad)} files cannot be read. Mend them, or add --skip_bad to leave them out.{names}")
    if empty := [name for label, name in enumerate(source.classes) if label not in trained]:
        if bad:
            raise UserError(f"No training image of {listed(empty)} can be read. Mend or remove that class.{names}")
        source.notes.append(f"These classes have no training images: {listed(empty)}.")


def _remarks(manifest: dict[str, Any]) -> Iterator[str]:
    yield from manifest["notes"]
    largest: list[str] = max(manifest["copies"], key=len, default=[])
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
            yield f"{len(manifest[key])} pictures have {wording} ({key} in {MANIFEST} lists all): {examples}."

"""ILSVRC 2012 and Tiny ImageNet, in their official layouts."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from tfnoise.data.sources.entries import Entry, FileRange, Source
from tfnoise.data.sources.folders import Listed, contents_of, from_listing
from tfnoise.runtime.errors import UserError
from tfnoise.storage.tables import read_table, read_text

_TRAIN_TAR, _VAL_TAR = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
_KAGGLE = ("ILSVRC", "Data", "CLS-LOC")
_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")


def read_tiny_imagenet(root: Path) -> Source | None:
    annotations = root / "val" / "val_annotations.txt"
    if not annotations.is_file() or not (root / "val" / "images").is_dir():
        return None
    rows = (line.split() for line in read_text(annotations).splitlines())
    return _unpacked(root, "train", "val", {row[0]: row[1] for row in rows if len(row) > 1}, annotations)


def read_ilsvrc(root: Path) -> Source | None:
    """The two tar files or their unpacked `train` and flat `val`, with the devkit; or Kaggle's layout."""
    for depth in range(len(_KAGGLE) + 1):  # the whole download, or any folder on the way to its images
        inner = "".join(f"{name}/" for name in _KAGGLE[depth:])
        if (root / inner).parts[-len(_KAGGLE) :] == _KAGGLE and any((root / inner / "val").glob("*.JPEG")):
            return _unpacked(root, f"{inner}train", f"{inner}val", *_kaggle_labels((root / inner).parents[2]))
    if (root / _TRAIN_TAR).is_file() and not (root / "train").is_dir():
        return _packed(root)
    for train, val in (("train", "val"), (Path(_TRAIN_TAR).stem, Path(_VAL_TAR).stem)):
        if any((root / val).glob("ILSVRC2012_val_*.JPEG")):
            return _unpacked(root, train, val, *_validation_labels(root))
    return None


def _kaggle_labels(download: Path) -> tuple[dict[str, str], Path]:
    """From its table or, where only the `ILSVRC` folder was kept, from the annotation of each image."""
    solution, annotations = download / "LOC_val_solution.csv", download / "ILSVRC" / "Annotations" / "CLS-LOC" / "val"
    if solution.is_file():
        columns = read_table(solution, {"id": ("ImageId",), "boxes": ("PredictionString",)}).columns
        return {
            f"{name}.JPEG": boxes[:9] for name, boxes in zip(columns["id"], columns["boxes"], strict=True)
        }, solution
    if not annotations.is_dir():
        raise UserError(f"ImageNet's validation labels are in Kaggle's {solution.name}. Put that file in {download}.")
    found = {path: re.search(r"<name>(n\d{8})</name>", read_text(path)) for path in annotations.glob("*.xml")}
    return {f"{path.stem}.JPEG": match[1] for path, match in found.items() if match}, annotations


def _unpacked(root: Path, train: str, val: str, val_labels: dict[str, str], labels_file: Path) -> Source:
    items = [
        Listed(f"{train}/{path}", path.split("/")[0], "train", f"{root}/{train}/{path}")
        for path in contents_of(root / train).images
    ]
    for path in contents_of(root / val).images:
        label = _label_of(path, val_labels, labels_file)
        items.append(Listed(f"{val}/{path}", label, "val", f"{root}/{val}/{path}"))
    return from_listing(items, labels_file)


def _packed(root: Path) -> Source:
    """Reads the 140 GB in place: the training tar holds one uncompressed tar for each class."""
    val_labels, devkit = _validation_labels(root)
    class_tars = dict(sorted((PurePosixPath(name).stem, place) for name, place in _members(root / _TRAIN_TAR)))
    val_images = sorted(_members(root / _VAL_TAR))
    index = {wnid: label for label, wnid in enumerate(class_tars)}
    if missing := {_label_of(name, val_labels, devkit) for name, _ in val_images} - index.keys():
        raise UserError(f"{root / _TRAIN_TAR} lacks {len(missing)} classes, such as {min(missing)}. Is it cut off?")

    def entries() -> Iterator[Entry]:
        for wnid, class_tar in class_tars.items():
            for name, place in sorted(_members(root / _TRAIN_TAR, class_tar.offset)):
                yield Entry(f"train/{wnid}/{name}", index[wnid], "train", place)
        for name, place in val_images:
            yield Entry(f"val/{name}", index[val_labels[name]], "test", place)

    return Source(list(class_tars), entries(), None, [root / _TRAIN_TAR, root / _VAL_TAR, devkit])


def _members(path: Path, start: int = 0) -> list[tuple[str, FileRange]]:
    """The files of the tar that begins `start` bytes into `path`."""
    try:
        with path.open("rb") as file:
            file.seek(start)
            with tarfile.open(fileobj=file, mode="r:") as tar:
                return [
                    (PurePosixPath(member.name).name, FileRange(str(path), member.offset_data, member.size))
                    for member in tar
                    if member.isfile()
                ]
    except tarfile.TarError as error:
        raise UserError(f"{path} is damaged or cut off ({error}). Download it again.") from error


def _label_of(path: str, labels: dict[str, str], labels_file: Path) -> str:
    name = PurePosixPath(path).name
    if name not in labels:
        raise UserError(f"{labels_file} has no label for {name}.")
    return labels[name]


def _validation_labels(root: Path) -> tuple[dict[str, str], Path]:
    """Each validation file's WordNet id, and the file that says so."""
    folder, archive = root / _DEVKIT, root / f"{_DEVKIT}.tar.gz"
    if folder.is_dir():
        meta, truth = (folder / name for name in _DEVKIT_FILES)
        with meta.open("rb") as meta_file, truth.open("rb") as truth_file:
            return _parse_devkit(meta_file, truth_file), truth
    if not archive.is_file():
        raise UserError(f"ILSVRC 2012's validation labels are in {archive.name}. Put that file in {root}.")
    try:
        with tarfile.open(archive) as tar:
            files = [tar.extractfile(f"{_DEVKIT}/{name}") for name in _DEVKIT_FILES]
            return _parse_devkit(*filter(None, files)), archive
    except (tarfile.TarError, KeyError, EOFError) as error:
        raise UserError(f"{archive} is damaged ({error}). Download it again.") from error


def _parse_devkit(meta: IO[bytes], truth: IO[bytes]) -> dict[str, str]:
    """The ground truth counts classes in the devkit's own order, which is not the usual sorted one."""
    from scipy.io import loadmat  # slow to import, and only this layout needs it

    wnids = {int(row["ILSVRC2012_ID"]): str(row["WNID"]) for row in loadmat(meta, squeeze_me=True)["synsets"]}
    numbers = enumerate(truth.read().split(), start=1)
    return {f"ILSVRC2012_val_{line:08d}.JPEG": wnids[int(number)] for line, number in numbers}

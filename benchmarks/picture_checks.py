"""The audit's checks of pictures: on planted problems beside Datalab with CleanVision, on ciFAIR, and their speed.

Settings were chosen on half 0 of each set. Half 1, the default, is the one to report.
"""

import argparse
import contextlib
import io
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import uniform_filter1d
from timing import hardware, print_table

from tfnoise import api
from tfnoise.checks.neighbours import nearest, unit_length
from tfnoise.data.dataset import Dataset
from tfnoise.data.encoding import decode
from tfnoise.probes.audit.pictures import PictureFindings, check_pictures
from tfnoise.settings.base import DINOV2_WEIGHTS
from tfnoise.storage.tables import read_table

Change = Callable[[Image.Image, np.random.Generator], Image.Image]
# Each set's folder, and that of the off-topic pictures that resemble each other.
SETS = {
    "coffee": ("coffee", "cartons"),
    "cartons": ("cartons", "coffee"),
    "cifar10": ("cifar-10-batches-bin", "coffee"),
    "fashion": (None, "cartons"),
}
CHECKS = ("copies", "off-topic", "spoilt")
# ImageNet's animals come first, and many of them and its vehicles belong in CIFAR-10.
_MAYBE_ON_TOPIC = re.compile(r"^n0(1|2[0-5]|26[0-5])|car\b|van\b|truck|bus\b|boat|ship|liner|plane|wagon|jeep|cab\b")
_MOST_CLEAN, _EACH, _STRAYS, _ALIKE = 700, 10, 20, 10


def cropped(image: Image.Image, random: np.random.Generator) -> Image.Image:
    size = np.array(image.size) * random.uniform(0.7, 0.95, 2)
    corner = (image.size - size) * random.random(2)
    return image.crop(tuple(np.r_[corner, corner + size].round()))


def recoloured(image: Image.Image, random: np.random.Generator) -> Image.Image:
    hsv = np.array(image.convert("HSV"))
    hsv[..., 0] += np.uint8(random.integers(-40, 41) % 256)
    image = ImageEnhance.Color(Image.fromarray(hsv, "HSV").convert("RGB")).enhance(float(random.choice([0, 0.6, 1.4])))
    gamma = random.uniform(0.7, 1.4)
    return image.point(lambda level: round(255 * (level / 255) ** gamma))


def resized(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return ImageOps.scale(image, random.uniform(0.6, 0.9))


def recompressed(image: Image.Image, random: np.random.Generator) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=int(random.integers(25, 70)))
    return Image.open(file)


def blank(image: Image.Image, random: np.random.Generator) -> Image.Image:
    colour = random.integers(0, 256, 3) if random.random() < 0.5 else np.full(3, random.choice([0, 128, 255]))
    pixels = random.normal(colour, random.uniform(0, 2), (image.height, image.width, 3))
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def shaken(image: Image.Image, random: np.random.Generator) -> Image.Image:
    length = max(5, round(min(image.size) * random.uniform(0.05, 0.1)))
    return Image.fromarray(uniform_filter1d(np.asarray(image), length, int(random.integers(2))))


COPIES: dict[str, Change] = {
    "cropped": cropped,
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "recoloured": recoloured,
    "resized": resized,
    "recompressed": recompressed,
    "all at once": lambda image, r: recompressed(recoloured(ImageOps.mirror(cropped(image, r)), r), r),
}
SPOILT: dict[str, Change] = {
    "blank": blank,
    "dark": lambda image, r: ImageEnhance.Brightness(image).enhance(r.uniform(0.05, 0.2)),
    "washed out": lambda image, r: Image.blend(image, Image.new("RGB", image.size, "white"), r.uniform(0.75, 0.9)),
    "out of focus": lambda image, r: image.filter(
        ImageFilter.GaussianBlur(max(min(image.size), 100) * r.uniform(0.012, 0.025))
    ),
    "shaken": shaken,
}
PLANTED = dict(zip(CHECKS, (list(COPIES), ["stray", "alike"], list(SPOILT)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("task", choices=("planted", "cifair", "clean"))
    parser.add_argument("data", type=Path, help="holds the sets, imagenet-photos and cifair10.csv")
    parser.add_argument("--sets", nargs="+", default=list(SETS), help="for clean, also any folder of images")
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    parser.add_argument("--seed", type=int, default=1, help="of which pictures are changed, and how")
    parser.add_argument("--data_dir", type=Path, help="where the sets are baked and their features kept")
    options = parser.parse_args()
    print(hardware(), "\n")

    def opened(folder: str | Path | None) -> Dataset:
        return api.open_dataset(source=folder and options.data / folder, data_dir=options.data_dir)

    if options.task == "cifair":
        return cifair(opened(SETS["cifar10"][0]), options.data / "cifair10.csv")
    if options.task == "clean":
        return clean({name: opened(SETS.get(name, [name])[0]) for name in options.sets})
    columns = [f"{check}: {figure}" for check in CHECKS for figure in ("found", "false alarms")]
    print_table(["Set", "Method", *columns, "Missed"], [])
    for name in options.sets:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / f"planted-{name}-{options.half}-{options.seed}"
            dataset, alike = map(opened, SETS[name])
            plant(folder, dataset, alike, opened("imagenet-photos"), options.half, options.seed)
            compare(name, opened(folder), folder)


def plant(folder: Path, dataset: Dataset, alike: Dataset, strays: Dataset, half: int, seed: int) -> None:
    """Writes class folders, in which each file's name says what was done to it."""
    random = np.random.default_rng([seed, 1])  # not the stream that samples the set, whose order it would undo

    def pictures(source: Dataset, most: int) -> list[tuple[Image.Image, int]]:
        chosen = source.examples[half::2]
        if source is strays:
            chosen = chosen[np.array([not _MAYBE_ON_TOPIC.search(image) for image in chosen.ids])]
        chosen = chosen.sample(most, half)
        return [(decode(one, source.rule), label) for one, label in zip(chosen.stored(), chosen.labels, strict=True)]

    def save(kind: str, number: int, image: Image.Image, label: int) -> None:
        path = folder / dataset.classes[label] / f"{kind}-{number}.{'jpg' if dataset.rule.is_photo else 'png'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=95)

    changes = [(kind, change) for kind, change in (COPIES | SPOILT).items() for _ in range(_EACH)]
    chosen = pictures(dataset, _MOST_CLEAN + len(changes))
    for number, (image, label) in zip(random.permutation(len(chosen)), chosen, strict=True):
        kind, change = changes[number] if number < len(changes) else ("clean", lambda image, _: image)
        save(kind, number, change(image, random), label)
        if kind in COPIES:
            save("original", number, image, label)
    for kind, source, count in (("stray", strays, _STRAYS), ("alike", alike, _ALIKE)):
        for number, (image, _) in enumerate(pictures(source, count)):
            image = image if dataset.rule.is_photo else ImageOps.fit(image, dataset.rule.cover)
            save(kind, number, image, int(random.integers(len(dataset.classes))))


def compare(name: str, dataset: Dataset, folder: Path) -> None:
    """Our copies count only in the group of their original; Datalab's count if they are flagged at all."""
    features = _features(dataset)
    ours = _check(dataset, features)
    kinds, numbers = np.array([Path(image).stem.split("-") for image in dataset.examples.ids]).T
    group_of = dict(zip(numbers[kinds == "original"], ours.copy_group[kinds == "original"], strict=True))
    is_astray = np.isin(kinds, list(COPIES)) & (ours.copy_group != [group_of.get(number) for number in numbers])
    methods = {
        "tfnoise": [(ours.copy_group > 0) & ~is_astray, ours.outlier, ours.poor_quality != ""],
        "Datalab with CleanVision": _datalab(dataset, folder, features),
    }
    for method, flags in methods.items():
        cells, missed = [name, method], []
        for planted, flagged in zip(PLANTED.values(), flags, strict=True):
            is_clean = kinds == "clean"
            cells += [f"{flagged[np.isin(kinds, planted)].mean():.0%}", f"{flagged[is_clean].mean():.1%}"]
            missed += [f"{count} {kind}" for kind in planted if (count := (~flagged[kinds == kind]).sum())]
        print(f"| {' | '.join(cells)} | {', '.join(missed)} |", flush=True)


def cifair(dataset: Dataset, table: Path) -> None:
    """Test images are ranked by their best match, in either split."""
    columns = read_table(table, {name: (name,) for name in ("test_id", "kind")}).columns
    places = {image: row for row, image in enumerate(dataset.test.ids)}
    near = np.array([places[image] for image, kind in zip(*columns.values(), strict=True) if kind == "near"])
    rows = []
    for name, features in (("With features", _features(dataset)), ("Pixels alone", None)):
        found, training = _check(dataset, features), len(dataset.train)
        is_top = np.isin(near, np.argsort(-found.copy_score[training:], kind="stable")[:500])
        is_leak = np.isin(found.copy_group[training:], np.setdiff1d(found.copy_group[:training], 0))
        halves = [f"{is_top[half::2].sum()} of {len(near[half::2])}" for half in (0, 1)]
        rows.append([name, is_top.sum(), *halves, is_leak[near].sum(), is_leak.sum()])
    print_table(["", f"Of {len(near)} in our top 500", "Half 0", "Half 1", "Grouped", "All test images grouped"], rows)


def clean(datasets: dict[str, Dataset]) -> None:
    """Whole sets as they come, which have some real problems."""
    print_table(["Set", "Images", "In copy groups", "Largest group", "Outliers", "Poor quality", "Seconds"], [])
    for name, dataset in datasets.items():
        features = _features(dataset)
        neighbours, started = nearest(unit_length(features)), time.perf_counter()
        found = check_pictures(dataset, dataset.examples, len(dataset.train), features, neighbours)
        seconds, largest = time.perf_counter() - started, np.bincount(found.copy_group)[1:].max(initial=0)
        copies, outliers, poor = (one.mean() for one in (found.copy_group > 0, found.outlier, found.poor_quality != ""))
        print(f"| {name} | {len(features)} | {copies:.2%} | {largest} | {outliers:.2%} | {poor:.2%} | {seconds:.1f} |")


def _features(dataset: Dataset) -> np.ndarray:
    from tfnoise.models.features import dataset_features

    backbone = api.load_model(DINOV2_WEIGHTS).require_classifier("This benchmark")
    return dataset_features(backbone, dataset).of_last_block(dataset.examples)


def _check(dataset: Dataset, features: np.ndarray | None) -> PictureFindings:
    neighbours = None if features is None else nearest(unit_length(features))
    return check_pictures(dataset, dataset.examples, len(dataset.train), features, neighbours)


def _datalab(dataset: Dataset, folder: Path, features: np.ndarray) -> list[np.ndarray]:
    """With its defaults, and also CleanVision's two searches for duplicates, which Datalab leaves out."""
    import datasets
    from cleanlab import Datalab
    from cleanvision import Imagelab

    paths = [str(folder / image) for image in dataset.examples.ids]
    table = datasets.Dataset.from_dict({"image": paths, "label": dataset.examples.labels})
    table = table.cast_column("image", datasets.Image())
    spoilt, duplicates = ("dark", "light", "low_information", "blurry"), ("near_duplicates", "exact_duplicates")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        lab, vision = Datalab(table, label_name="label", image_key="image"), Imagelab(filepaths=paths)
        lab.find_issues(features=features)
        vision.find_issues({name: {} for name in duplicates}, n_jobs=1)
    issues = lab.get_issues().join(vision.issues.loc[paths].reset_index(drop=True))
    return [
        issues[[f"is_{name}_issue" for name in names]].any(axis=1).to_numpy()
        for names in (("near_duplicate", *duplicates), ("outlier",), spoilt)
    ]


if __name__ == "__main__":
    main()

"""Baking, label noise and the input pipeline: how they scale, and their speed beside Pillow, Keras and torchvision."""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import Timing, hardware, interleaved, print_table, time_command, time_tfnoise

from tfnoise.data.dataset import MANIFEST, Dataset
from tfnoise.labels.hierarchies import imagenet_names

_BATCH = 64
_IMAGENET_IMAGES = 1_281_167
Step = Callable[[], object]


def command(name: str, scratch: Path, **flags: object) -> Timing:
    words = [f"--{flag}={value}" for flag, value in flags.items()]
    return time_tfnoise(name, f"--data_dir={scratch / 'data'}", *words)


def show(timing: Timing) -> str:
    return f"{timing.seconds:.1f} s, {timing.megabytes:,.0f} MB"


def write_images(photos: list[Path], folder: Path, count: int, size: tuple[int, int], grain: int = 0) -> Path:
    """Different crops of real photos, in ten classes. `grain` stands in for the detail that enlarging lacks."""
    random = np.random.default_rng(0)
    originals = [Image.open(path).convert("RGB") for path in photos[:count]]
    noise = Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8))
    for index, photo in zip(range(count), itertools.cycle(originals)):
        corners = random.uniform([0, 0, 0.6, 0.6], [0.4, 0.4, 1, 1]) * (photo.size * 2)
        image = photo.resize(size, Image.Resampling.BILINEAR, tuple(corners))
        (folder / str(index % 10)).mkdir(parents=True, exist_ok=True)
        (Image.blend(image, noise, grain / 256) if grain else image).save(
            folder / str(index % 10) / f"{index}.jpg", quality=90
        )
    return folder


def scale(photos: list[Path], scratch: Path) -> None:
    rows = []
    for count in (16_000, 160_000):
        source = write_images(photos, scratch / f"small{count}", count, (64, 64))
        baking = command("images", scratch, source=source)
        training = command(
            "train", scratch, source=source, epochs=6000 / count, batch_size=64, run_dir=scratch / f"run{count}"
        )
        megabytes = sum(path.stat().st_size for path in (scratch / "data" / source.name).glob("*.tfrecord")) / 2**20
        rows.append((f"{count:,}", f"{megabytes:,.0f} MB", show(baking), f"{training.megabytes:,.0f} MB"))
    print_table(["64 px images", "Shards", "Baking", "Training memory"], rows)


def noise(photos: list[Path], scratch: Path) -> None:
    """The whole command, on a dataset with ImageNet's classes and number of ids, and images of 8 px."""
    from tfnoise.data.baking import BakeOptions
    from tfnoise.data.sources import Located
    from tfnoise.data.sources.entries import Entry, Source
    from tfnoise.data.versions import add_version

    classes, pixels = list(imagenet_names()), np.zeros((8, 8, 3), np.uint8)
    labels = (index % len(classes) for index in range(_IMAGENET_IMAGES))
    entries = (
        Entry(f"train/{classes[label]}/{classes[label]}_{index}.JPEG", label, "train", pixels)
        for index, label in enumerate(labels)
    )
    origin = Located(str(scratch / "absent"), "", "", {}, lambda _: Source(classes, entries, _IMAGENET_IMAGES, []))
    add_version(origin, BakeOptions(), None, scratch / "data" / "ids")
    timing = command("labels", scratch, dataset="ids", noise="wordnet", noise_rate=0.4)
    print(f"WordNet noise for {_IMAGENET_IMAGES:,} ids in 1,000 classes: {show(timing)}")


def pillow_loop(source: Path, out: Path) -> None:
    for index, path in enumerate(source.glob("*/*.jpg")):
        with Image.open(path) as image:
            image.convert("RGB").resize((341, 256), Image.Resampling.BILINEAR).save(out / f"{index}.jpg", quality=92)


def large_photos(photos: list[Path], scratch: Path, count: int = 400) -> None:
    source = write_images(photos, scratch / "large", 40, (4000, 3000), grain=12)
    for copy, path in itertools.product(range(1, count // 40), list(source.glob("*/*.jpg"))):
        shutil.copy(path, path.with_stem(f"{path.stem}-{copy}"))
    megabytes = np.mean([path.stat().st_size for path in source.glob("*/*.jpg")]) / 2**20
    ours = command("images", scratch, source=source)
    peer = time_command([sys.executable, __file__, "--pillow_loop", source, tempfile.mkdtemp(dir=scratch)])
    print(
        f"Baking {count} 12-megapixel JPEGs of {megabytes:.1f} MB, start-up included: ours {show(ours)}; "
        f"a Pillow loop {show(peer)}: {peer.seconds / ours.seconds:.1f}×"
    )


def our_pipeline(folder: Path) -> Step:
    from tfnoise.data.augmentation import Augmentation
    from tfnoise.data.pipeline import Batches

    return _drain(
        iter(
            Batches(Dataset(folder, folder / MANIFEST).train, _BATCH, Augmentation(resized_crop=True), True, 0).dataset(
                range(10**9)
            )
        )
    )


def keras_pipeline(source: Path) -> Step:
    from tfnoise.runtime.backend import keras, tf

    def augment(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.shape(image),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            area_range=(0.08, 1),
            use_image_if_no_bounding_boxes=True,
        )
        crop = tf.ensure_shape(tf.slice(image, corner, size), [None, None, 3])
        return tf.image.random_flip_left_right(tf.image.resize(crop, (224, 224))), label

    images = keras.utils.image_dataset_from_directory(source, image_size=(256, 256), batch_size=None, verbose=False)
    return _drain(iter(images.repeat().map(augment, tf.data.AUTOTUNE).batch(_BATCH).prefetch(2)))


def torchvision_pipeline(source: Path) -> Step:
    import torch
    from torchvision import datasets, transforms

    augment = transforms.Compose(
        [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
    )
    images = datasets.ImageFolder(source, augment)
    endless = torch.utils.data.RandomSampler(images, replacement=True, num_samples=10**9)
    return _drain(iter(torch.utils.data.DataLoader(images, _BATCH, sampler=endless, num_workers=os.cpu_count() or 1)))


def _drain(batches: Iterator[object]) -> Step:
    """A step long enough that what was fetched ahead between turns hardly counts."""
    return lambda: sum(1 for _ in itertools.islice(batches, 80))


def pipeline(photos: list[Path], scratch: Path) -> None:
    rows = []
    for size in ((500, 375), (341, 256)):
        source = write_images(photos, scratch / f"photos{size[0]}", 2000, size)
        command("images", scratch, source=source, test_fraction=0, dataset=source.name)
        contenders = {
            "ours": partial(our_pipeline, scratch / "data" / source.name),
            "keras": partial(keras_pipeline, source),
            "torchvision": partial(torchvision_pipeline, source),
        }
        ours, *peers = (80 * _BATCH / timing.seconds for timing in interleaved(contenders, 3).values())
        rows.append(
            (f"{size[0]}×{size[1]}", f"{ours:,.0f}", *(f"{peer:,.0f}: **{ours / peer:.2f}×**" for peer in peers))
        )
    print_table(["Source photos", "Ours, images/s", "image_dataset_from_directory", "ImageFolder"], rows)


def growth(photos: list[Path], scratch: Path) -> None:
    """A first bake of 20,000 photos, and the next after 50 are added."""
    rows = []
    for size in ((500, 375), (341, 256), (64, 64)):
        source = write_images(photos, scratch / f"growing{size[0]}", 20_000, size)
        first = command("images", scratch, source=source)
        for path in list(write_images(photos[::-1], scratch / f"new{size[0]}", 50, size).glob("*/*")):
            path.rename(source / path.parent.name / f"new-{path.name}")
        again = command("images", scratch, source=source)
        rows.append((f"{size[0]}×{size[1]}", show(first), show(again), f"{again.seconds / first.seconds:.2f}"))
    print_table(["Photos", "First bake", "With 50 more", "Ratio"], rows)


PARTS = {"scale": scale, "growth": growth, "noise": noise, "large_photos": large_photos, "pipeline": pipeline}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of real JPEG photos, from which the inputs are made")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--pillow_loop", nargs=2, type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.pillow_loop:
        pillow_loop(*options.pillow_loop)
    elif not options.photos:
        parser.error("--photos is required")
    else:
        print(hardware())
        for part in options.parts:
            with tempfile.TemporaryDirectory() as folder:
                print()
                PARTS[part](sorted(options.photos.rglob("*.[jJ][pP]*[gG]")), Path(folder))

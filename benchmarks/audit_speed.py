"""How quick the audit is. Needs the `bench` extra.

features  DINOv2-S on the photos in FOLDER, beside the same weights in tuned PyTorch
whole     `tfnoise audit` of the class folders in FOLDER, beside that PyTorch and cleanlab's Datalab with CleanVision
again     an audit, and the same one after 50 photos are added; FOLDER is tiny-imagenet-200, enlarged to photos
million   `api.find_issues` on simulated features: 100,000 rows, and ten times as many
"""

import argparse
import resource
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from timing import Timing, alone, hardware, interleaved, print_table, time_command, time_tfnoise

_TIMM_NAME, _SIDE = "vit_small_patch14_dinov2.lvd142m", 224
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BATCHES, _PHOTOS_A_STEP, _COMPARED, _ROUNDS = (2, 4, 8, 16, 32), 64, 8, 5
_ADDED, _PHOTO_SIZE = 50, (341, 256)
_WIDTH, _WRONG = 384, 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("features", "whole", "again", "million"))
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--count", type=int, help="photos for again (5,000), or rows for million")
    parser.add_argument("--classes", type=int, default=10, help="for million")
    options = parser.parse_args()
    if options.task != "million" and not options.folder:
        parser.error(f"{options.task} needs a folder")
    print(hardware(), "\n")
    if options.task == "million":
        return million(options.count or 1_000_000, options.classes)
    with tempfile.TemporaryDirectory() as scratch:
        tasks: dict[str, Callable[[Path, Path], None]] = {
            "features": features,
            "whole": whole,
            "again": partial(again, count=options.count or 5000),
        }
        tasks[options.task](options.folder.resolve(), Path(scratch))


def features(folder: Path, scratch: Path) -> None:
    """Ours also decodes the photos and stores their features. PyTorch is handed the pixels."""
    pixels, ours = alone(_our_features, folder, scratch)
    exact, theirs, batch = alone(_their_features, pixels[:_COMPARED])
    contenders = {
        "tfnoise": partial(_our_step, folder, scratch),
        f"PyTorch, batches of {batch}": partial(_their_step, pixels, batch, is_compiled=False),
        "PyTorch, compiled": partial(_their_step, pixels, batch, is_compiled=True),
    }
    timings = interleaved(contenders, _ROUNDS, warm_up_steps=1)
    errors = [f"{np.linalg.norm(one[:_COMPARED] - exact) / np.linalg.norm(exact):.2%}" for one in (ours, theirs)]
    print_table(
        ["", "Photos a second", "Times as long as ours", "Distance from PyTorch's float32 features"],
        [
            (name, f"{len(pixels) / one.seconds:.1f}", f"{one.seconds / timings['tfnoise'].seconds:.2f}", error)
            for (name, one), error in zip(timings.items(), [*errors, ""], strict=True)
        ],
    )


def _ours(folder: Path, scratch: Path) -> tuple[Any, Any, Any]:
    """What computes features, a step's photos, and the rule by which it sees them."""
    from tfnoise import api
    from tfnoise.models.adapting import transferred
    from tfnoise.models.features import dataset_features
    from tfnoise.settings.base import DINOV2_WEIGHTS

    dataset = api.open_dataset(source=folder, data_dir=scratch, image_size=_SIDE)
    backbone = api.load_model(DINOV2_WEIGHTS).require_classifier("This benchmark")
    rule = transferred(backbone.blueprint, dataset, _SIDE).rule
    return dataset_features(backbone, dataset, _SIDE), dataset.examples.sample(_PHOTOS_A_STEP, 0), rule


def _our_features(folder: Path, scratch: Path) -> tuple[np.ndarray, np.ndarray]:
    compute, photos, rule = _ours(folder, scratch)
    return photos.pixels(rule), compute.of_last_block(photos[:_COMPARED])


def _our_step(folder: Path, scratch: Path) -> Callable[[], object]:
    compute, photos, _ = _ours(folder, scratch)
    return partial(compute._computed, photos, np.arange(len(photos), dtype=np.uint64))  # never from the cache


def _in_pytorch(is_exact: bool = False, is_compiled: bool = False) -> Callable[[Any], np.ndarray]:
    """From [N, H, W, 3] uint8 to the class token and the mean patch. In bfloat16 where that is native."""
    import timm
    import torch

    dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() and not is_exact else torch.float32
    network = timm.create_model(_TIMM_NAME, pretrained=True, img_size=_SIDE).eval()
    forward = network.to(dtype, memory_format=torch.channels_last).forward_features
    forward = torch.compile(forward, options={"freezing": True}) if is_compiled else forward
    mean, deviation = 255 * torch.tensor(_MEAN), 255 * torch.tensor(_DEVIATION)

    def compute(pixels: Any) -> np.ndarray:
        with torch.inference_mode():
            tokens = forward(((torch.as_tensor(pixels) - mean) / deviation).to(dtype).permute(0, 3, 1, 2)).float()
            return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1).numpy()

    return compute


def _best_batch() -> int:
    compute = _in_pytorch()

    def seconds_each(size: int) -> float:
        step = partial(compute, np.zeros((size, _SIDE, _SIDE, 3), np.uint8))
        return min(timeit.repeat(step, number=1, repeat=3)) / size

    return min(_BATCHES, key=seconds_each)


def _their_features(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    return _in_pytorch(is_exact=True)(pixels), _in_pytorch()(pixels), _best_batch()


def _their_step(pixels: np.ndarray, batch: int, is_compiled: bool) -> Callable[[], object]:
    compute = _in_pytorch(is_compiled=is_compiled)
    return lambda: [compute(pixels[start : start + batch]) for start in range(0, len(pixels), batch)]


def whole(folder: Path, scratch: Path) -> None:
    """Each starts from the image files, in a new process. PyTorch is not compiled, which takes longer than it saves."""
    theirs = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); from audit_speed import datalab_audit"
    theirs += f"; datalab_audit({str(folder)!r}, {alone(_best_batch)})"
    _print_timings(
        {"tfnoise audit": _audit(folder, scratch), "PyTorch and Datalab": time_command([sys.executable, "-c", theirs])}
    )


def datalab_audit(folder: str, batch: int) -> None:
    import datasets
    import torch
    from cleanlab import Datalab
    from torchvision import transforms
    from torchvision.datasets import ImageFolder

    steps = [transforms.Resize(_PHOTO_SIZE[1]), transforms.CenterCrop(_SIDE), transforms.PILToTensor()]
    photos, compute = ImageFolder(folder, transforms.Compose(steps)), _in_pytorch()
    found = [compute(pixels.permute(0, 2, 3, 1)) for pixels, _ in torch.utils.data.DataLoader(photos, batch)]
    table = datasets.Dataset.from_dict({"image": [path for path, _ in photos.samples], "label": photos.targets})
    lab = Datalab(table.cast_column("image", datasets.Image()), label_name="label", image_key="image")
    lab.find_issues(features=np.concatenate(found))
    lab.report()


def again(folder: Path, scratch: Path, count: int) -> None:
    files = sorted(folder.glob("train/*/images/*.JPEG"))[: count + _ADDED]
    order, photos, timings = np.random.default_rng(0).permutation(len(files)), scratch / "photos", {}
    for name, rows in ((f"{count:,} photos", order[:count]), (f"Again, with {_ADDED} more", order[count:])):
        for file in (files[row] for row in rows):
            (path := photos / file.parts[-3] / file.name).parent.mkdir(parents=True, exist_ok=True)
            ImageOps.fit(Image.open(file).convert("RGB"), _PHOTO_SIZE).save(path, quality=90)
        timings[name] = _audit(photos, scratch)
    _print_timings(timings)


def _audit(folder: Path, scratch: Path) -> Timing:
    return time_tfnoise("audit", f"--source={folder}", f"--data_dir={scratch / 'data'}", f"--out_dir={scratch / 'out'}")


def million(count: int, classes: int) -> None:
    """The memory is the whole process's, with the features in it."""
    _print_timings({f"{rows:,} rows": alone(_find_issues, rows, classes) for rows in (count // 10, count)})


def _find_issues(count: int, classes: int) -> Timing:
    from tfnoise import api

    random = np.random.default_rng(0)
    truth, values = random.integers(classes, size=count), random.standard_normal((count, _WIDTH), np.float32)
    for label in range(classes):
        values[truth == label] += 0.3 * random.standard_normal(_WIDTH, np.float32)
    labels = (truth + (random.random(count) < _WRONG) * random.integers(1, classes, count)) % classes
    started = time.perf_counter()
    found = api.find_issues(labels, features=values)
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{count:,} rows: {np.mean(labels != truth):.2%} are wrong, and the estimate is {found.noise_rate:.2%}.\n")
    return Timing(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


def _print_timings(timings: dict[str, Timing]) -> None:
    first = next(iter(timings.values())).seconds
    print_table(
        ["", "Seconds", "Times as long as the first", "Most memory, GB"],
        [
            (name, f"{one.seconds:.1f}", f"{one.seconds / first:.2f}", f"{one.megabytes / 1024:.2f}")
            for name, one in timings.items()
        ],
    )


if __name__ == "__main__":
    main()

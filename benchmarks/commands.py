"""Every command on a small and a large input, beside the loading and the forward passes that it cannot avoid."""

import argparse
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from data import write_images
from folders import write_folder
from timing import hardware, interleaved, print_table, time_command, time_tfnoise

from tfnoise.data.catalogue import open_dataset
from tfnoise.data.subsets import WIKIART_STYLES
from tfnoise.settings.data import DataSettings
from tfnoise.settings.targets import IMAGE_TARGETS
from tfnoise.storage import run_files
from tfnoise.storage.files import read_json, write_json

_CONFIGS = Path(__file__).resolve().parents[1] / "configs"
_SCORED = 128


class Case(NamedTuple):
    words: str
    flags: str
    passes: int = 0  # images through the network of `run`


def cases() -> Iterator[tuple[str, Case, Case]]:
    """Each may use what those before it made."""
    yield "images", Case("200 PNGs", "--source=few"), Case("20,000 JPEGs", "--source=tiny --dataset=tiny")
    art = "--subset=wikiart --source=art{0} --dataset=art{0}".format
    yield "subset", Case("400 photos", art(400)), Case("4,000 photos", art(4000))
    yield "hierarchy", Case("10 names", "--dataset=few"), Case("200 ids", "--dataset=tiny")
    noise = "--noise=wordnet --noise_rate=0.4 --dataset={}".format
    yield "labels", Case("200 images", noise("few")), Case("60,000", noise("cifar100"))
    crypt = "--target=Crypt_Gs2 --dataset={}".format
    yield "targets", Case("10 classes", crypt("few")), Case("200 classes", crypt("tiny"))
    yield (
        "train",
        Case("50 steps of 32", "--dataset=few --steps=50 --run_dir=other"),
        Case("100 steps of 256", "--dataset=cifar10 --steps=100 --run_dir=run"),
    )
    yield "predict", Case("1 file", "--model_dir=run one.png"), Case("20,000 JPEGs", "--model_dir=run tiny", 20_000)
    features = "--model_dir=run --mode=features --dataset={}".format
    yield "transfer", Case("200 images", features("few")), Case("60,000", features("cifar100"), 60_000)
    pgd = "--model_dir=run --attack=pgd --epsilon=8/255 --limit={}".format
    yield "attack", Case("10 images", pgd(10)), Case("2,000", pgd(2000))
    cca = "--reference=run --model_dir=other --limit={}".format
    yield "cca", Case("100 images", cca(100)), Case("3,600", cca(3600), 3 * 3600)
    audit = "--model_dir=run --dataset={}".format
    yield "audit", Case("200 images", audit("few")), Case("60,000", audit("cifar100"), 60_000)
    yield (
        "study",
        Case("2 runs of 50 steps", "--dataset=few --steps=50 --seed=0,1"),
        Case("Listing the tensor paper's grid", "--flagfile=paper.flags --dry_run"),
    )
    copies = copy_run(Path("run"), Path("many"))
    yield "report", Case("1 run", "run"), Case(f"{copies:,} runs", "many")


def prepare(real: Path) -> None:
    Path("tiny").symlink_to(real / "tiny-imagenet-200")
    shutil.copy(_CONFIGS / "study_tensor_paper.flags", "paper.flags")
    open_dataset(DataSettings(source=str(real / "cifar-10-batches-bin"), dataset="cifar10"))
    cifar100 = open_dataset(DataSettings(source=str(real / "cifar-100-binary"), dataset="cifar100"))
    write_folder(Path("few"), cifar100, cifar100.train, [20] * 10, 0)
    shutil.copy(next(Path("few").glob("*/*.png")), "one.png")
    photos = sorted((real / "imagenet-photos").rglob("*.[jJ][pP]*[gG]"))
    for count in (400, 4000):
        crops = write_images(photos, Path(f"crops{count}"), count, (500, 375))
        for crop, styles in zip(sorted(crops.glob("*/*.jpg")), itertools.cycle(WIKIART_STYLES.values())):
            os.renames(crop, Path(f"art{count}") / styles[0] / crop.name)


def copy_run(run: Path, folder: Path) -> int:
    """One run's results under the flags of a grid like the tensor paper's."""
    about, grid = (
        read_json(run / run_files.DESCRIPTION),
        itertools.product(IMAGE_TARGETS, (0.01, 0.05, 0.2, 1), range(5)),
    )
    for number, (target, share, seed) in enumerate(grid):
        flags = about["flags"] | {"target": target, "train_fraction": share, "seed": seed}
        write_json(folder / str(number) / run_files.DESCRIPTION, about | {"flags": flags})
        for name in (run_files.METRICS, run_files.HISTORY):
            shutil.copy(run / name, folder / str(number))
    return number + 1


def forward_pass(run: Path) -> Callable[[], object]:
    from tfnoise import api
    from tfnoise.models.scoring import Scorer

    model, pixels = api.load_model(run), np.zeros((_SCORED, 32, 32, 3), np.uint8)
    return partial(Scorer(model.scores, model.rule, is_fixed=True), pixels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real", type=Path, help="the folder of real data that BUILD_NOTES.md describes")
    real = parser.parse_args().real.resolve()
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TFNOISE_DATA_DIR"] = f"{scratch}/data"
        prepare(real)
        loading = time_command([sys.executable, "-c", "import tensorflow, keras"]).seconds
        print(f"Importing TensorFlow and Keras takes {loading:.1f} s.\n")
        print_table(["Command", "Small input", "Seconds", "Large input", "Seconds", "Memory", "Of the limit"], [])
        for name, small, large in cases():
            short, long = (time_tfnoise(name, *one.flags.split()) for one in (small, large))
            share = ""
            if large.passes:
                each = interleaved({"": partial(forward_pass, Path("run"))}, 3)[""].seconds / _SCORED
                share = f"{(loading + each * large.passes) / long.seconds:.0%}"
            cells = (
                small.words,
                f"{short.seconds:.1f}",
                large.words,
                f"{long.seconds:.1f}",
                f"{long.megabytes / 1024:.1f} GB",
            )
            print(f"| `{name}` | {' | '.join(cells)} | {share} |", flush=True)
        os.chdir(real)


if __name__ == "__main__":
    main()

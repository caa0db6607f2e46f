"""Times our networks beside Keras and PyTorch, taking turns in one run, and each command's start-up."""

import argparse
import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import workloads
from timing import Timing, alone, hardware, interleaved, print_table
from workloads import Case

from tfnoise.__main__ import APPS
from tfnoise.data.catalogue import open_dataset
from tfnoise.settings.data import DataSettings

CONTENDERS: dict[str, Callable[[Case], workloads.Step]] = {
    "ours": workloads.ours,
    "keras": workloads.plain_keras,
    "pytorch": workloads.pytorch,
    "tuned": partial(workloads.pytorch, tuned=True),
    "compiled": partial(workloads.pytorch, tuned=True, compiled=True),
}
_PRODUCT_SIDE = 2048

NETWORKS = ("fast", "vgg19", "resnet20", "resnet110", "resnet50", "densenet121", "vgg19_imagenet")  # with PyTorch twins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thumbnails", required=True, help="a source of 32 px images, such as CIFAR-10")
    parser.add_argument("--photos", required=True, help="a source of photos, for the ImageNet networks")
    for name, choices in (
        ("models", (*NETWORKS, "airbench", "head")),
        ("heads", ("one-hot", "tensor")),
        ("modes", ("training", "inference")),
        ("peers", tuple(CONTENDERS)[1:]),
    ):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    thumbnails, photos, precision = alone(_set_up, options.thumbnails, options.photos)
    products = {kind: partial(workloads.matrix_product, kind, _PRODUCT_SIDE) for kind in {"float32", precision}}
    limits = {kind: 2 * _PRODUCT_SIDE**3 / timing.seconds for kind, timing in interleaved(products, 2).items()}
    print(hardware())
    print("Matrix product:", ", ".join(f"{limit / 1e9:.0f} GFLOP/s in {kind}" for kind, limit in limits.items()), "\n")
    print_table(["Network", "Head", "Mode", "Ours, images/s", "Of the limit", *options.peers], [])
    models = [model for model in options.models if model in NETWORKS]
    for model, head, mode in itertools.product(models, options.heads, options.modes):
        case = Case(
            model, head == "tensor", mode == "inference", photos if model in workloads.PHOTO_MODELS else thumbnails
        )
        timings = interleaved(
            {name: partial(CONTENDERS[name], case) for name in ("ours", *options.peers)}, options.rounds
        )
        flops = alone(workloads.flops_per_image, case)
        ours = timings.pop("ours")
        share = flops * case.batch / ours.seconds / limits["float32" if case.inference else precision]
        peers = (f"{_speed(case, peer)}: **{peer.seconds / ours.seconds:.2f}×**" for peer in timings.values())
        print(f"| {model} | {head} | {mode} | {_speed(case, ours)} | {share:.0%} | {' | '.join(peers)} |", flush=True)
    if "airbench" in options.models:
        case = Case("airbench", False, False, thumbnails)
        tuned = {name: partial(CONTENDERS[name], case) for name in ("tuned", "compiled")}
        seconds = min(timing.seconds for timing in interleaved(tuned, options.rounds).values())
        print(
            f"\nairbench in tuned PyTorch: {case.batch / seconds:.0f} images/s, "
            f"so T = {workloads.AIRBENCH_IMAGES / case.batch * seconds:.0f} s"
        )
    if "head" in options.models:
        heads = interleaved({"ours": workloads.our_head, "keras": workloads.keras_head}, options.rounds)
        mine, stock = (1e6 * timing.seconds / workloads.HEAD_BATCH for timing in heads.values())
        print(f"\nThe tensor head in training: {mine:.0f} µs an image; stock Keras {stock:.0f}: {stock / mine:.2f}×")
    print()
    print_table(
        ["Command", "--help", "A mistake in a flag"],
        [(name, _start_up(name, "--help"), _start_up(name, "--wrong")) for name in APPS],
    )


def _set_up(thumbnails: str, photos: str) -> tuple[str, str, str]:
    from tfnoise.models.precision import cpu_precision

    small = open_dataset(DataSettings(source=thumbnails))
    large = open_dataset(DataSettings(source=photos, image_size=224))
    return str(small.folder), str(large.folder), cpu_precision()


def _speed(case: Case, timing: Timing) -> str:
    return f"{case.batch / timing.seconds:,.1f} ({timing.megabytes / 1024:.1f} GB)"


def _start_up(name: str, flag: str) -> str:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tfnoise", name, flag], capture_output=True)
    return f"{time.perf_counter() - start:.2f} s"


if __name__ == "__main__":
    main()

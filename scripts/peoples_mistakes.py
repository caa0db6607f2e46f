"""Are people's mistakes like WordNet noise? Trains on CIFAR-100 with 40% of the labels wrong in four ways. It resumes.

DATA is a folder with cifar-100-binary, cifar100n.csv and, for `scratch`, cifar-10-batches-bin.
"""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfnoise import api
from tfnoise.data.dataset import Examples
from tfnoise.data.selection import select
from tfnoise.labels.noise import count_pairs
from tfnoise.reporting.measurements import paired, summarise

type Flags = dict[str, Any]
_RATE, _HELD_OUT, _TRANSFERRED = 0.4, 0.1, 0.02
_PEOPLE = "CIFAR-100N"
_MEASURES = {
    "test_accuracy": "Test accuracy",
    "memorised": "Wrong labels predicted",
    "memorised_held_out": "The same, held out",
    "transfer": "Transfer to CIFAR-10",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", choices=("frozen", "scratch"), help="a head on DINOv2, or the `fast` network")
    parser.add_argument("data", type=Path)
    parser.add_argument("--work_dir", type=Path, default=Path("studies/peoples-mistakes"))
    parser.add_argument("--seeds", type=int, default=3, help="how many")
    parser.add_argument("--epochs", type=float, default=20)
    parser.add_argument("--train_fraction", type=float, default=1.0)
    options = parser.parse_args()
    options.work_dir.mkdir(parents=True, exist_ok=True)
    source = {"source": options.data / "cifar-100-binary"}
    noises = _noises(source, options.data / "cifar100n.csv", options.work_dir)
    common = source | {"epochs": options.epochs, "train_fraction": options.train_fraction}
    results = {
        name: [
            _run(options, common | flags | {"seed": seed}, f"{options.start}-{number}-seed{seed}")
            for seed in range(options.seeds)
        ]
        for number, (name, flags) in enumerate(noises.items())
    }
    print("\n".join(table(results, _shares_in_cluster(source, noises))))


def _noises(source: Flags, people: Path, work: Path) -> dict[str, Flags]:
    labels = api.make_labels(**source, import_csv=people)["labels"]
    train = _training_images(source | {"labels": labels})
    counts = count_pairs(train.clean, train.labels, train.clean.max() + 1)
    np.save(matrix := work / "matrix.npy", counts / counts.sum(axis=1, keepdims=True))
    return {
        "None": {},
        "Uniform": {"noise": "uniform", "noise_rate": _RATE},
        "WordNet": {"noise": "wordnet", "noise_rate": _RATE},
        f"{_PEOPLE}'s matrix": {"noise": "matrix", "matrix": matrix},
        _PEOPLE: {"labels": labels},
    }


def _training_images(flags: Flags) -> Examples:
    return select(api.TrainSettings(**flags)).train


def _run(options: argparse.Namespace, flags: Flags, name: str) -> Flags:
    flags |= {"run_dir": options.work_dir / name, "validation_fraction": _HELD_OUT}
    if options.start == "frozen":
        return api.transfer(**flags, method="plain")
    metrics = api.train(**flags)
    transferred = api.transfer(
        options.data / "cifar-10-batches-bin",
        model_dir=metrics["run_dir"],
        train_fraction=_TRANSFERRED,
        seed=flags["seed"],
        run_dir=options.work_dir / f"{name}-transfer",
    )
    return metrics | {"transfer": transferred["test_accuracy"]}


def _shares_in_cluster(source: Flags, noises: Mapping[str, Flags]) -> dict[str, float]:
    """Of each noise's wrong labels, those in the true class's WordNet cluster."""
    clusters = api.make_labels(**source, **noises["WordNet"])["clusters"]
    numbers = {name: number for number, names in enumerate(clusters) for name in names}
    cluster_of = np.array([numbers[name] for name in api.open_dataset(**source).classes])
    shares = {}
    for name, flags in noises.items():
        if flags:
            train = _training_images(source | flags)
            wrong = train[train.labels != train.clean]
            shares[name] = float(np.mean(cluster_of[wrong.clean] == cluster_of[wrong.labels]))
    return shares


def table(results: Mapping[str, list[Flags]], near: Mapping[str, float]) -> Iterator[str]:
    """Means over the seeds. Accuracy is also given as a difference from that under people's labels."""

    def by_seed(name: str, measure: str) -> dict[int, float]:
        return {seed: run[measure] for seed, run in enumerate(results[name]) if run.get(measure) is not None}

    measures = [measure for measure in _MEASURES if by_seed(_PEOPLE, measure)]
    headings = ["Noise", "Mistakes within a cluster", *map(_MEASURES.get, measures), f"Accuracy less {_PEOPLE}'s"]
    yield f"| {' | '.join(map(str, headings))} |\n" + "|---" * len(headings) + "|"
    for name in results:
        means = [f"{summarise(found).mean:.1%}" if (found := by_seed(name, one)) else "" for one in measures]
        gap = paired(by_seed(name, "test_accuracy"), by_seed(_PEOPLE, "test_accuracy"))
        last = gap.in_points if gap and name != _PEOPLE else ""
        yield f"| {' | '.join([name, f'{near[name]:.0%}' if name in near else '', *means, last])} |"


if __name__ == "__main__":
    main()

"""The time and memory of `tfnoise cca`, beside the networks' forward passes and beside ckatorch."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from timing import alone, hardware, interleaved, print_table, time_tfnoise

_IMAGES, _ROUNDS = 3600, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference", help="a run")
    parser.add_argument("model", help="another run, on the same dataset")
    options = parser.parse_args()
    print(hardware(), "\n")
    (comparison, whole, bare), pair = alone(_beside_forward_passes, options.reference, options.model)
    print(
        f"A comparison: {comparison:.1f} s, {comparison / whole:.2f}× the three networks' forward passes, or "
        f"{comparison / bare:.2f}× if those are not charged for loading and tracing.\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        words = f"--reference={options.reference}", f"--model_dir={options.model}", f"--out_dir={folder}"
        timings = {limit: time_tfnoise("cca", *words, f"--limit={limit}") for limit in (_IMAGES, 10_000)}
    print_table(
        ["Images", "Command, s", "MB"],
        [(n, f"{one.seconds:.1f}", f"{one.megabytes:.0f}") for n, one in timings.items()],
    )
    print()
    print_table(["Activations", "ckatorch's CKA, s", "cka", "pwcca", "svcca"], [])
    contenders = {metric: partial(_ours, metric, *pair) for metric in ("cka", "pwcca", "svcca")}
    theirs, *ours = interleaved({"ckatorch": partial(_ckatorch, *pair), **contenders}, 2, warm_up_steps=1).values()
    cells = " | ".join(f"{one.seconds:.2f} s: **{theirs.seconds / one.seconds:.1f}×**" for one in ours)
    print(f"| {pair[0].shape} | {theirs.seconds:.2f} | {cells} |", flush=True)


def _beside_forward_passes(reference: str, other: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """Median seconds, over turns, of a comparison, of the forward passes with their set-up, and of those alone."""
    from tfnoise import api
    from tfnoise.models.scoring import Scorer
    from tfnoise.models.subjects import dataset_for

    seconds = []
    for _ in range(_ROUNDS):
        started = time.perf_counter()
        names = reference, other, reference  # the last stands for the random network
        models = [api.load_model(api.ModelSettings(model_dir=name)) for name in names]
        examples = dataset_for(models[0], api.DataSettings()).train.sample(_IMAGES, 0)
        scorers = [Scorer(model.keras.features, model.rule, is_fixed=True) for model in models]
        for scorer in scorers:
            scorer.scores(examples[:1])
        traced = time.perf_counter()
        features = [scorer.scores(examples) for scorer in scorers]
        passed = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            api.cca(api.SimilaritySettings(reference=reference, model_dir=other, out_dir=folder))
        seconds.append((time.perf_counter() - passed, passed - started, passed - traced))
    return np.median(seconds, axis=0), features[:2]


def _ours(metric: str, one: np.ndarray, other: np.ndarray) -> Callable[[], object]:
    """With the chance level, which the peer does not give."""
    from tfnoise.probes.similarity.streams import Comparison, Pair

    batch = [{"layer": one}, {"layer": other}]
    return lambda: Comparison([Pair("layer", 1, "layer")], batch, len(one), metric).distances([batch])


def _ckatorch(one: np.ndarray, other: np.ndarray) -> Callable[[], object]:
    import torch
    from ckatorch.core import cka_base

    return partial(cka_base, torch.tensor(one), torch.tensor(other))


if __name__ == "__main__":
    main()

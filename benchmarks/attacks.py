"""Our attacks beside AutoAttack, Foolbox and ART, on a CIFAR-10 run of the `fast` network."""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import attack_peers
import numpy as np
from attack_peers import Images
from timing import alone, hardware, interleaved, print_table

_STANDING = (0.6, 0.3, 0.05)
_PGD_STEPS = 20
_PGD_SIZES = (1e-5, 1 / 255)  # the first breaks nothing, so that we take every step, as the peers always do


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=("auto", "steps", "harden"))
    parser.add_argument("run", type=Path)
    parser.add_argument("--limit", type=int, default=500, help="for auto: the number of test images")
    parser.add_argument("--out", type=Path, help="for harden: where to put an adversarially trained copy of the run")
    options = parser.parse_args()
    print(hardware(), "\n")
    if options.task == "harden":
        harden(options.run, options.out)
    elif options.task == "auto":
        against_autoattack(options.run, options.limit)
    else:
        against_step_attacks(options.run)


def against_autoattack(run: Path, limit: int) -> None:
    data, scores = alone(_test_images, run, limit)
    sizes = ",".join(f"{size:.3g}/255" for size in np.geomspace(0.04, 24, 30))
    rough = alone(_attack, run, attack="pgd", steps=5, epsilon=sizes, limit=limit)
    epsilons = [min(rough, key=lambda row: abs(row["accuracy"] - share))["epsilon"] for share in _STANDING]
    ours = alone(_attack, run, epsilon=",".join(map(repr, epsilons)), limit=limit)
    theirs = alone(attack_peers.autoattack, run, data, scores, epsilons)
    rows = [
        (
            f"{255 * row['epsilon']:.3g}/255",
            round(row["accuracy"] * limit),
            count,
            f"{row['seconds']:.0f}",
            f"{seconds:.0f}",
        )
        for row, (count, seconds) in zip(ours, theirs, strict=True)
    ]
    print_table(["ε", f"Of {limit} standing: auto", "AutoAttack", "Seconds: auto", "AutoAttack"], rows)
    print(f"\nauto is {sum(seconds for _, seconds in theirs) / sum(row['seconds'] for row in ours):.1f}× as fast.")


def against_step_attacks(run: Path) -> None:
    data, scores = alone(_test_images, run, 2 * attack_peers.BATCH)
    data = tuple(part[scores.argmax(axis=1) == data[1]][: attack_peers.BATCH] for part in data)
    epsilon, rows = 2 / 255, []
    for name, peer, options in (("fgsm", "FGSM", {}), ("bim", "LinfBasicIterativeAttack", {"steps": 5})):
        ours = alone(_call, _ours, run, data, epsilon, attack=name)
        for framework in ("tensorflow", "torch"):
            theirs = alone(_call, attack_peers.foolbox, run, data, framework, peer, epsilon, **options)
            rows.append((name, framework, f"{np.mean(np.abs(ours - theirs) < 1e-6):.4%}"))
    print_table(["Attack", "Foolbox on", "Equal pixels"], rows)
    for epsilon in _PGD_SIZES:
        contenders = {"ours": partial(_ours, run, data, epsilon, attack="pgd", loss="ce", steps=_PGD_STEPS)}
        for framework in ("tensorflow", "torch"):
            foolbox = partial(attack_peers.foolbox, run, data, framework, "LinfPGD", epsilon, steps=_PGD_STEPS)
            art = partial(attack_peers.art_pgd, run, data, framework, epsilon, _PGD_STEPS)
            contenders |= {f"Foolbox on {framework}": foolbox, f"ART on {framework}": art}
        times = {name: timing.seconds for name, timing in interleaved(contenders, 2, warm_up_steps=1).items()}
        print()
        print_table(
            [f"{_PGD_STEPS} steps of PGD at {255 * epsilon:.2g}/255", "Seconds", "Ours is"],
            [(name, f"{seconds:.2f}", f"{seconds / times['ours']:.2f}×") for name, seconds in times.items()],
        )


def harden(run: Path, out: Path, steps: int = 400, epsilon: float = 4) -> None:
    """Trains on, with FGSM from a random start (Wong et al. 2020). ε is in 255ths."""
    from tfnoise import api
    from tfnoise.data.selection import select
    from tfnoise.models import runs
    from tfnoise.models.classifier import assign_weights
    from tfnoise.models.export import export
    from tfnoise.runtime.backend import tf
    from tfnoise.train import COMMAND
    from tfnoise.training.devices import choose_devices
    from tfnoise.training.trainer import Trainer

    flags = [f"--flagfile={run / 'flags.txt'}", f"--steps={steps}", "--batch_size=128", "--learning_rate=0.05"]
    settings: api.TrainSettings = COMMAND.parse(flags)[0]
    trainer = Trainer.of(settings, select(settings), choose_devices())
    trainer.build()
    classifier, dtype = trainer.classifier, tf.as_dtype(trainer.devices.precision)
    assign_weights(classifier.named_weights(), runs.read_weights(run / "weights.safetensors")[0])

    @tf.function
    def attacked(pixels: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        origins = tf.cast(pixels, tf.float32)
        start = origins + tf.random.uniform(origins.shape, -epsilon, epsilon)
        loss = classifier.head.loss(classifier.outputs(start / 255, dtype), labels)
        change = tf.clip_by_value(
            start + 1.25 * epsilon * tf.sign(tf.gradients(loss, start)[0]) - origins, -epsilon, epsilon
        )
        return tf.saturate_cast(tf.round(origins + change), tf.uint8)

    tf.random.set_seed(0)
    for step, (pixels, labels, rows) in enumerate(trainer.batches(trainer.selection.train).dataset(range(steps))):
        trainer.stepper((attacked(pixels, labels), labels, rows), step)
    shutil.copytree(run, out, ignore=shutil.ignore_patterns("probes", "events", "checkpoints", "metrics.json"))
    runs.write_weights(out / "weights.safetensors", classifier.named_weights(), {})
    export(api.load_model(out).keras, out / "saved_model")


def _call(prepare: Callable[..., Callable[[], Any]], *arguments: Any, **options: Any) -> Any:
    return prepare(*arguments, **options)()


def _test_images(run: Path, limit: int) -> tuple[Images, np.ndarray]:
    """Those that `tfnoise attack` takes, with their scores."""
    from tfnoise import api
    from tfnoise.models.subjects import dataset_for

    settings = api.ModelSettings(model_dir=str(run))
    model = api.load_model(settings)
    examples = dataset_for(model, settings).test.sample(limit, 0)
    images = examples.pixels() / np.float32(255)
    return (images, examples.labels), model.scores(images).numpy()


def _attack(run: Path, **settings: Any) -> list[dict[str, Any]]:
    from tfnoise import api

    with tempfile.TemporaryDirectory() as folder:
        return api.attack(api.AttackSettings(model_dir=str(run), out_dir=folder, **settings))["results"]


def _ours(run: Path, data: Images, epsilon: float, **options: Any) -> Callable[[], np.ndarray]:
    from tfnoise import api
    from tfnoise.probes.attacks.goals import NO_AIM, AttackBatch
    from tfnoise.probes.attacks.methods import Attacker

    settings = api.AttackSettings(model_dir=str(run), **options)
    model, attacked = api.load_model(settings), AttackBatch(*data, np.full(len(data[1]), NO_AIM))
    attacker, scores = Attacker(model, settings), model.scores(attacked.images).numpy()
    return lambda: attacker(attacked, scores, epsilon).images


if __name__ == "__main__":
    main()

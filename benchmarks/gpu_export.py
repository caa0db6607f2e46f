"""Saves the program that `tfnoise train` compiles for a GPU as StableHLO. It needs no GPU.

With --thumbnails and --photos, it saves the steps that `gpu.py` times. Any other flags are those of `tfnoise train`: it
then saves that one run with its images, for `gpu_train.py`.
"""

import argparse
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from saved_step import SavedStep

from tfnoise.cli.flags import parse_flags
from tfnoise.data.resident import Draws
from tfnoise.data.selection import select
from tfnoise.models import gpus
from tfnoise.runtime.backend import tf
from tfnoise.settings.training import TrainSettings
from tfnoise.training.devices import choose_devices
from tfnoise.training.step import STEPS_PER_CALL, Clock
from tfnoise.training.trainer import Trainer

_THUMBNAIL_MODELS = ("fast", "vgg19", "resnet20", "resnet110")
_PHOTO_MODELS = ("resnet50", "densenet121", "vgg19_imagenet")
_TENSOR_MODELS = ("fast", "vgg19")
_GPU, _SCORED = gpus.Gpu((9, 0), 75 * 10**9), 1000
_CLOCK = Clock(*(tf.TensorSpec([], dtype) for dtype in (tf.int64, tf.int64, tf.int64, tf.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("out", type=Path, help="a folder")
    parser.add_argument("--thumbnails", help="a source of 32 px images, such as CIFAR-10")
    parser.add_argument("--photos", help="a source of photos, for the ImageNet networks")
    options, flags = parser.parse_known_args()
    options.out.mkdir(parents=True, exist_ok=True)
    if not (options.thumbnails or options.photos):
        return save_run(trainer_for(flags), options.out)
    sources: dict[str, tuple[str, ...]] = dict.fromkeys(_THUMBNAIL_MODELS, (options.thumbnails,))
    sources |= dict.fromkeys(_PHOTO_MODELS, (options.photos, "--image_size=224", "--batch_size=128"))
    cases = [(model, "Category") for model in sources] + [(model, "Crypt_Gs2") for model in _TENSOR_MODELS]
    for model, target in cases:
        if sources[model][0]:
            trainer = trainer_for(["--source", *sources[model], f"--model={model}", f"--target={target}", *flags])
            saved_step(trainer).save(options.out / f"{model}-{target}.npz")
            print(f"Saved {model} with {target} labels.", flush=True)


def trainer_for(flags: Sequence[str]) -> Trainer:
    """As on one H100. Its variables are not mirrored, so that its program can be traced outside a replica."""
    mock.patch.object(gpus, "_visible", lambda: (_GPU,)).start()
    settings = parse_flags(TrainSettings, list(flags))[0]
    devices = dataclasses.replace(choose_devices(settings.precision), strategy=tf.distribute.get_strategy())
    trainer = Trainer.of(settings, select(settings), devices)
    trainer.build()
    return trainer


def saved_step(trainer: Trainer, is_whole: bool = False) -> SavedStep:
    """With `is_whole`, it has all that a run needs: the weights of its first step, and a program that scores."""
    plan, stepper, classifier, train = trainer.plan, trainer.stepper, trainer.classifier, trainer.selection.train
    if is_whole:
        trainer.initialise(train)
    else:
        classifier.adapt(train.sample(64, 0).pixels())
    variables = {name: one if isinstance(one, tf.Variable) else one.value for name, one in stepper.state().items()}
    image = [train.rule.height, train.rule.width, 3]
    batch: Any = (tf.TensorSpec([plan.batch_size, *image], tf.uint8), *[tf.TensorSpec([plan.batch_size], tf.int64)] * 2)
    if stepper.resident:
        variables["pixels"], rows = stepper.resident.pixels, [STEPS_PER_CALL, plan.batch_size]
        batch = Draws(*(tf.TensorSpec(shape, tf.int64) for shape in ([*rows, 3], rows, rows)))
    lowered = functools.partial(_lowered, {one.handle.ref(): name for name, one in variables.items()})
    programs = {"step": lowered(functools.partial(stepper.program, is_shrunk=False), batch, _CLOCK)}
    if is_whole:
        programs["score"] = lowered(classifier, tf.TensorSpec([_SCORED, *image], tf.uint8))
        if plan.recipe.shrunk_share:
            programs["shrunk"] = lowered(functools.partial(stepper.program, is_shrunk=True), batch, _CLOCK)
    rules = {one.name: plan.recipe.rule(one.name, one.ndim) for one in classifier.trainable_weights}
    about = {
        "model": trainer.blueprint.model,
        "target": trainer.settings.target,
        "classes": len(trainer.blueprint.classes),
        "image": image,
        "precision": trainer.devices.precision,
        "reach": plan.recipe.augmentation.reach(train),
        "steps_per_call": STEPS_PER_CALL if stepper.resident else 1,
        "scored": _SCORED,
        "rules": {name: [type(rule).__name__, vars(rule)] for name, rule in rules.items() if rule},
        **{name: getattr(plan, name) for name in ("batch_size", "steps", "peak_rate")},
        **{name: getattr(plan.recipe, name) for name in ("label_smoothing", "shrunk_share")},
        **{name: getattr(plan.recipe.augmentation, name) for name in ("alternate_flips", "padding")},
    }
    values = {name: np.asarray(one.numpy()) for name, one in variables.items()}
    return SavedStep(about, programs, values | {name: 0 * one for name, one in values.items() if name == "pixels"})


def save_run(trainer: Trainer, folder: Path) -> None:
    saved_step(trainer, is_whole=True).save(folder / "run.npz")
    selection, (train, test) = trainer.selection, (trainer.selection.train, trainer.selection.test)
    labels = np.zeros(len(selection.dataset.train), np.int64)
    labels[train.row] = train.labels
    pixels: dict[str, Any] = {"pixels": selection.dataset.train.pixels(), "test_pixels": test.pixels()}
    np.savez(folder / "images.npz", rows=train.row, labels=labels, test_labels=test.labels, **pixels)


def _lowered(names: dict[Any, str], function: Any, *specs: Any) -> tuple[str, list[str]]:
    def of_flat(*inputs: tf.Tensor) -> Any:
        return function(*tf.nest.pack_sequence_as(specs, inputs))

    compiled, flat = tf.function(of_flat, jit_compile=True, autograph=False), tf.nest.flatten(specs)
    captured = compiled.get_concrete_function(*flat).captured_inputs
    return compiled.experimental_get_compiler_ir(*flat)(stage="stablehlo"), [names[one.ref()] for one in captured]


if __name__ == "__main__":
    main()

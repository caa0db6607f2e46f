"""Foretells the time that runs will take, from a few steps of each kind. It reads their flags as JSON lines.

A study runs this in a process of its own, so that the study itself never holds a GPU. Its argument is `--jobs`.
"""

import dataclasses
import functools
import json
import sys
import time

import joblib
import numpy as np

from tfnoise.cli.flags import parse_flags
from tfnoise.data.catalogue import open_dataset
from tfnoise.data.pipeline import Batches
from tfnoise.models.classifier import Blueprint, Classifier
from tfnoise.settings.data import DataSettings
from tfnoise.settings.targets import IMAGE_TARGETS
from tfnoise.settings.training import TrainSettings
from tfnoise.training.devices import choose_devices
from tfnoise.training.methods.robust import LONGER
from tfnoise.training.recipes import Plan, make_plan
from tfnoise.training.step import Stepper, work_of
from tfnoise.training.trainer import design_for

_SECONDS_TIMED, _MOST_STEPS = 1.0, 10**6
_AROUND_PER_LOADING = 2.5  # starting, tracing and the export take this many times as long as the imports
_SCORED_PER_TRAINED = 1.5  # images, in the same time: scoring has no gradient, but is float32

_open, _design = functools.cache(open_dataset), functools.cache(design_for)


def _working_seconds(settings: TrainSettings) -> float:
    data, devices = settings.recast(DataSettings, seed=0), choose_devices(settings.precision, settings.xla)
    dataset = _open(data)
    blueprint, recipe = _design(settings.model, settings.recipe, dataset)
    images = max(2, round(len(dataset.train) * settings.train_fraction * (1 - settings.validation_fraction)))
    plan = make_plan(settings, recipe, blueprint, images, devices.replicas, devices.pass_bytes)
    one_pass = dataclasses.replace(plan, epochs=1, steps=1, batch_size=plan.batch_size // plan.passes, passes=1)
    target = IMAGE_TARGETS.get(settings.target, IMAGE_TARGETS["Crypt_Gs2"])
    shape = None if settings.target == "Category" else target.shape
    each = _seconds_per_image(data, blueprint, shape, one_pass, settings.precision, settings.xla)
    steps = work_of(range(plan.steps), plan, dataset.rule) / work_of(range(1), plan, dataset.rule)
    return each * (_cost(settings) * steps * plan.batch_size + len(dataset.test) / _SCORED_PER_TRAINED)


def _cost(settings: TrainSettings) -> float:
    """As a multiple of plain training's."""
    if settings.robust:
        return 1 + LONGER * bool(settings.noise or settings.labels)
    return 2 if settings.method in ("coteaching", "forward") and settings.forward_matrix != "true" else 1


@functools.cache
def _seconds_per_image(
    data: DataSettings,
    blueprint: Blueprint,
    label_shape: tuple[int, ...] | None,
    plan: Plan,
    precision: str | None,
    xla: bool | None,
) -> float:
    devices, examples = choose_devices(precision, xla), _open(data).train
    codebook = np.random.default_rng(0).random((len(blueprint.classes), *label_shape)) if label_shape else None
    with devices.strategy.scope():
        classifier = Classifier(blueprint, codebook)
    stepper = Stepper(classifier, plan, devices, 0, len(examples), devices.resident(examples, plan.recipe.augmentation))
    plan = dataclasses.replace(plan, steps=_MOST_STEPS)  # only its first steps are taken
    calls = stepper.run(Batches(examples, plan.batch_size, plan.recipe.augmentation, True, 0), range(plan.steps), plan)
    first, totals = next(calls)
    float(totals.loss)
    started, step = time.perf_counter(), first
    while time.perf_counter() - started < _SECONDS_TIMED:
        step, totals = next(calls)
        float(totals.loss)
    return (time.perf_counter() - started) / ((step - first) * plan.batch_size)


if __name__ == "__main__":
    # That part uses one core, so jobs at once share it out.
    around = _AROUND_PER_LOADING * time.process_time() / min(int(sys.argv[1]), joblib.cpu_count())
    print(sum(around + _working_seconds(parse_flags(TrainSettings, json.loads(line))[0]) for line in sys.stdin))

"""From settings to a finished run: the work of `tfnoise.train`."""

import contextlib
import time
from typing import Any

import numpy as np

from tfnoise.backend import tf
from tfnoise.data.codebooks import open_codebook
from tfnoise.data.pipeline import Batches
from tfnoise.data.selection import Selection, select
from tfnoise.errors import UserError
from tfnoise.models import runs
from tfnoise.models.classifier import Classifier
from tfnoise.models.export import export
from tfnoise.models.heads import TensorHead
from tfnoise.models.scoring import Scorer, calibration_error
from tfnoise.progress import say
from tfnoise.settings import TrainSettings
from tfnoise.storage import locked, write_json
from tfnoise.training.board import Board
from tfnoise.training.devices import Devices, choose_devices
from tfnoise.training.evaluation import curve_point, judge, memorisation, settle
from tfnoise.training.loop import Loop
from tfnoise.training.recipes import Plan, make_plan
from tfnoise.training.run_folder import RunFolder
from tfnoise.training.step import Stepper
from tfnoise.training.warm_up import warm_up_decoder

_ADAPTING_PIXELS = 1000 * 32 * 32
_FEW_PHOTOS = 10_000
_MEMORISATION_IMAGES = 2000
_UNSHARED = "The workers see different states of the run. --run_dir must be a folder that they all share."


def train(settings: TrainSettings) -> dict[str, Any]:
    """Bakes what is missing, trains or resumes, scores and exports. Returns what `metrics.json` holds."""
    devices = choose_devices(settings.precision, settings.xla)
    selection = select(settings)
    codebook = None if settings.target == "Category" else open_codebook(selection, settings)
    plan = make_plan(settings, len(selection.train), selection.dataset.rule, devices.replicas)
    folder = RunFolder(settings, selection, codebook, plan)
    _agree(
        devices, int(folder.fingerprint[:8], 16), "The workers differ in their flags or their data. Give all the same."
    )
    with locked(folder.path / runs.DESCRIPTION) if devices.is_chief else contextlib.nullcontext():
        folder.check()
        metrics = folder.finished_metrics()
        _agree(devices, metrics is not None, _UNSHARED)
        if metrics is not None:
            say(f"The run in {folder.path} is already finished.")
            return metrics | {"resumed_from_step": metrics["steps"], "run_dir": str(folder.path)}
        if devices.is_chief:
            folder.describe()
        _announce(settings, selection, plan, devices, folder)
        try:
            return _train(settings, selection, codebook, plan, devices, folder)
        except tf.errors.ResourceExhaustedError as error:
            raise UserError("The device ran out of memory. Start a new run with a smaller --micro_batch.") from error
        except tf.errors.OpError as error:
            if devices.workers == 1:
                raise
            raise UserError(f"Lost a worker ({error.message.splitlines()[0]}). Restart them all to resume.") from error


def _train(
    settings: TrainSettings,
    selection: Selection,
    codebook: np.ndarray | None,
    plan: Plan,
    devices: Devices,
    folder: RunFolder,
) -> dict[str, Any]:
    rule, started = selection.dataset.rule, time.perf_counter()
    with devices.strategy.scope():
        classifier = Classifier(folder.blueprint, codebook, settings.seed)
    stepper = Stepper(classifier, plan, devices, settings.seed)
    progress = folder.restore(stepper)
    resumed_from = progress.step
    _agree(devices, resumed_from, _UNSHARED)
    if resumed_from:
        say(f"Resuming from step {resumed_from}.")
    else:
        _initialise(classifier, selection, plan, devices, settings.seed)
    progress.seconds += time.perf_counter() - started

    batches = Batches(selection.train, plan.batch_size, plan.recipe.augmentation, settings.flip, settings.seed)
    scorer = Scorer(classifier, rule)
    board = Board(folder.path / runs.EVENTS, selection, classifier) if devices.is_chief else None
    with contextlib.closing(board) if board else contextlib.nullcontext():
        if board:
            board.start(folder.flags)
        loop = Loop(
            stepper, batches, plan, devices, folder, board, lambda: curve_point(scorer, selection, settings.seed)
        )
        loop.run(progress, settings.checkpoint_seconds)
        trained = time.perf_counter()
        micro_batch = plan.batch_size // (devices.replicas * plan.passes)
        settle(classifier, scorer, batches, micro_batch, plan.steps, tf.as_dtype(devices.precision))
        progress.seconds += time.perf_counter() - trained
        scores = _final_scores(scorer, selection, devices, board, plan.steps, settings.seed)

    label_set = selection.label_set
    metrics = scores | {
        "train_seconds": progress.seconds,
        "images_per_second": progress.images_per_second,
        "precision": devices.precision,
        "xla": devices.xla,
        "device": devices.kind,
        "replicas": devices.replicas,
        "robust": False,
        "resumed_from_step": resumed_from,
        "steps": plan.steps,
        "train_images": len(selection.train),
        "test_images": len(selection.test),
        "dataset": selection.dataset.name,
        "labels": label_set.name if label_set else None,
        "realised_noise_rate": float(np.mean(selection.train.labels != selection.train.clean)),
        "run_dir": str(folder.path),
    }
    if devices.is_chief:
        runs.write_weights(folder.path / runs.WEIGHTS, classifier.named_weights(), {})
        # A fresh copy, as the trained one's variables belong to the strategy.
        export(runs.load_run(folder.path), folder.path / runs.SAVED_MODEL)
        write_json(folder.path / runs.HISTORY, {"points": progress.history})
        write_json(folder.path / runs.METRICS, metrics)
        folder.prune(kept=1)
    devices.sum_over_workers(np.zeros(1))  # a worker that left early would be taken for dead
    return metrics


def _initialise(classifier: Classifier, selection: Selection, plan: Plan, devices: Devices, seed: int) -> None:
    rule = selection.dataset.rule
    classifier.adapt(selection.train.sample(max(64, _ADAPTING_PIXELS // (rule.height * rule.width)), seed).pixels())
    if plan.recipe.warms_decoder and isinstance(classifier.head, TensorHead):
        warm_up_decoder(classifier.head, seed)
    if devices.workers > 1:  # machines round differently, and all must start from the chief's weights
        for weight in classifier.weights:
            weight.assign(devices.sum_over_workers(weight.numpy() * devices.is_chief))


def _final_scores(
    scorer: Scorer, selection: Selection, devices: Devices, board: Board | None, step: int, seed: int
) -> dict[str, float | None]:
    scores: dict[str, float | None] = dict.fromkeys(("test_accuracy", "validation_accuracy", "calibration_error"))
    curves = memorisation(scorer, selection, _MEMORISATION_IMAGES, seed)
    for name, examples in (("validation", selection.validation), ("test", selection.test)):
        if len(examples):
            predicted, confidence = judge(scorer, examples, devices)
            scores[f"{name}_accuracy"] = curves[f"accuracy/{name}"] = float(np.mean(predicted == examples.labels))
            if name == "test":
                scores["calibration_error"] = calibration_error(confidence, predicted == examples.labels)
                if board:
                    board.confusion(examples.labels, predicted, step)
    if board:
        board.tensors(step)
        board.scalars(curve_point(scorer, selection, seed) | curves, step)
    return scores | {"memorised": curves.get("wrong_labels/memorised")}


def _agree(devices: Devices, value: int, complaint: str) -> None:
    """Workers that started from different states would train different models without a sign."""
    if np.ptp(devices.sum_over_workers(np.eye(devices.workers)[devices.worker] * value)):
        raise UserError(complaint)


def _announce(settings: TrainSettings, selection: Selection, plan: Plan, devices: Devices, folder: RunFolder) -> None:
    dataset, label_set = selection.dataset, selection.label_set
    say(
        f"Training {settings.model} with {settings.target} labels on {len(selection.train):,} images of {dataset.name} "
        f"({len(dataset.classes)} classes, {dataset.rule.width}×{dataset.rule.height} px)\n"
        f"Recipe {plan.recipe_name}: {plan.epochs:g} epochs, {plan.steps:,} steps of {plan.batch_size} images, "
        f"on {devices}\n"
        f"Run folder: {folder.path}"
    )
    if label_set:
        changed = selection.train.labels != selection.train.clean
        say(f"Label set {label_set.name} changes {changed.sum():,} training labels ({changed.mean():.1%}).")
    if dataset.rule.is_photo and len(selection.train) < _FEW_PHOTOS:
        say(
            f"{len(selection.train):,} photos are few to learn from scratch. Expect far better from transfer "
            "learning on ImageNet weights."
        )

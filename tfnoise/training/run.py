"""From settings to a finished run: the work of `tfnoise.train`, and of anything else that makes a run."""

import contextlib
import functools
from typing import Any

import numpy as np

from tfnoise.checks.confidence import balanced_accuracy, calibration_error
from tfnoise.data.overlap import report_copies
from tfnoise.models import runs
from tfnoise.models.backbones.custom import CustomBackbone
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import say
from tfnoise.settings.base import Role
from tfnoise.settings.identity import names_with
from tfnoise.settings.training import TrainSettings
from tfnoise.storage import run_files
from tfnoise.storage.arrays import write_arrays
from tfnoise.storage.files import locked, write_json
from tfnoise.training.board import Board
from tfnoise.training.devices import choose_devices
from tfnoise.training.evaluation import classify, curve_point
from tfnoise.training.hardware import hardware
from tfnoise.training.resuming import trainer_for
from tfnoise.training.rounds import UNSHARED, Rounds
from tfnoise.training.run_folder import RunFolder
from tfnoise.training.trainer import Trainer

_FEW_PHOTOS = 10_000
_MEMORISATION_IMAGES = 2000


def train(settings: TrainSettings) -> dict[str, Any]:
    """Bakes what is missing, trains or resumes, scores and exports. Returns what `metrics.json` holds."""
    devices = choose_devices(settings.precision, settings.xla)
    return make_run(trainer_for(settings, functools.partial(Trainer.of, devices=devices)))


def make_run(trainer: Trainer) -> dict[str, Any]:
    devices, folder = trainer.devices, RunFolder(trainer)
    devices.agree(
        int(folder.fingerprint[:8], 16), "The workers differ in their flags or their data. Give all the same."
    )
    with locked(folder.path / run_files.DESCRIPTION) if devices.is_chief else contextlib.nullcontext():
        folder.check()
        metrics = folder.finished_metrics()
        devices.agree(metrics is not None, UNSHARED)
        if metrics is not None:
            say(f"The run in {folder.path} is already finished.")
            if devices.is_chief and not run_files.has_export(folder.path, by_content=True):
                say("Its export is damaged, and is made again.")
                folder.export()
            return metrics | {"resumed_from_step": metrics["steps"], "run_dir": str(folder.path)}
        if devices.is_chief:
            folder.describe()
        _announce(trainer, folder)
        try:
            return _train(trainer, folder)
        except tf.errors.ResourceExhaustedError as error:
            raise UserError("The device ran out of memory. Start a new run with a smaller --micro_batch.") from error
        except tf.errors.OpError as error:
            if devices.workers == 1:
                raise
            raise UserError(f"Lost a worker ({error.message.splitlines()[0]}). Restart them all to resume.") from error


def _train(trainer: Trainer, folder: RunFolder) -> dict[str, Any]:
    settings, selection, devices = trainer.settings, trainer.selection, trainer.devices
    rounds, classifier = Rounds(trainer, folder), trainer.classifier
    board = Board(folder.path / run_files.EVENTS, selection, classifier) if devices.is_chief else None
    if board:
        board.start(folder.flags, ("source", *names_with(settings, Role.PLACE)), folder.fingerprint)
    progress = rounds.run(board)
    scores = _final_scores(trainer, board, progress.total)

    label_set = selection.label_set
    metrics = scores | {
        "train_seconds": progress.seconds,
        "images_per_second": progress.images_per_second,
        "precision": devices.precision,
        "xla": devices.xla,
        "device": devices.kind,
        "hardware": hardware(devices),
        "replicas": devices.replicas,
        "robust": settings.robust,
        "method": settings.chosen_method,
        "test_time_flips": trainer.blueprint.mirrors,
        "learning_rate": trainer.plan.peak_rate,
        "resumed_from_step": rounds.resumed_from,
        "steps": progress.total,
        "rounds": len(progress.rounds) + 1,
        "epochs": progress.total * trainer.plan.batch_size / len(selection.train),
        "train_images": len(selection.train),
        "test_images": len(selection.test),
        "left_out": trainer.start.left_out,
        "flip": settings.flip,
        "dataset": selection.dataset.name,
        "version": selection.dataset.version,
        "labels": label_set.name if label_set else None,
        "test_set": selection.changed_test_set,
        "realised_noise_rate": float(np.mean(selection.train.labels != selection.train.clean)),
        "run_dir": str(folder.path),
    }
    if devices.is_chief:
        runs.write_weights(folder.path / run_files.WEIGHTS, classifier.named_weights(), {})
        if isinstance(classifier.backbone, CustomBackbone):
            write_json(folder.path / run_files.ARCHITECTURE, {"keras": classifier.backbone.architecture})
        if trace := trainer.stepper.trace:
            classes = {"classes": np.array(selection.dataset.classes)}
            write_arrays(folder.path / run_files.TRACE, trace.arrays(trainer.batches(selection.train)) | classes)
        folder.export()
        write_json(folder.path / run_files.HISTORY, {"points": progress.history})
        write_json(folder.path / run_files.METRICS, metrics)
        folder.prune(kept=1)
    devices.sum_over_workers(np.zeros(1))  # a worker that left early would be taken for dead
    return metrics


def _final_scores(trainer: Trainer, board: Board | None, step: int) -> dict[str, float | None]:
    selection = trainer.selection
    scores: dict[str, float | None] = dict.fromkeys(
        ("test_accuracy", "balanced_accuracy", "validation_accuracy", "calibration_error")
    )
    curves = curve_point(trainer.scores, selection, trainer.settings.seed, _MEMORISATION_IMAGES)
    for name, examples in (("validation", selection.validation), ("test", selection.test)):
        if len(examples):
            predicted, confidence = classify(trainer.scores, examples, trainer.devices)
            scores[f"{name}_accuracy"] = curves[f"accuracy/{name}"] = float(np.mean(predicted == examples.labels))
            if name == "test":
                scores["calibration_error"] = calibration_error(confidence, predicted == examples.labels)
                scores["balanced_accuracy"] = balanced_accuracy(examples.labels, predicted)
                if board:
                    board.confusion(examples.labels, predicted, step)
    if board:
        board.tensors(step)
        board.scalars(curves, step)
    return scores | {name: curves.get(f"wrong_labels/{name}") for name in ("memorised", "memorised_held_out")}


def _announce(trainer: Trainer, folder: RunFolder) -> None:
    selection, plan = trainer.selection, trainer.plan
    dataset, label_set = selection.dataset, selection.label_set
    say(
        f"Training {trainer.blueprint.model} with {trainer.settings.target} labels on {len(selection.train):,} images "
        f"of {dataset.name} ({len(dataset.classes)} classes, {dataset.rule.width}×{dataset.rule.height} px)\n"
        f"Recipe {plan.recipe.name}: {plan.epochs:g} epochs, {plan.steps:,} steps of {plan.batch_size} images, "
        f"on {trainer.devices}\n"
        f"Run folder: {folder.path}"
    )
    if label_set:
        changed = selection.train.labels != selection.train.clean
        say(f"Label set {label_set.name} changes {changed.sum():,} training labels ({changed.mean():.1%}).")
    if trainer.settings.command == "train" and dataset.rule.is_photo and len(selection.train) < _FEW_PHOTOS:
        say(
            f"{len(selection.train):,} photos are few to learn from scratch. Expect far better from: "
            f"tfnoise transfer {dataset.flags}"
        )
    if trainer.settings.command == "train":
        report_copies(len(dataset.manifest["in_both_splits"]))

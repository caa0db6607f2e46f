"""From settings to robustness figures: the work of `tfnoise.attack`."""

import functools
import json
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from tfnoise.data.dataset import Dataset, Examples
from tfnoise.labels.draws import uniform_by_key
from tfnoise.labels.noise_models import read_array
from tfnoise.models.loading import load_model
from tfnoise.models.model import Model
from tfnoise.models.scoring import Scorer, batch_size_for, pixel_batches
from tfnoise.models.subjects import dataset_for, images_to_score, match_classes
from tfnoise.probes.attacks.goals import NO_AIM, AttackBatch, training_loss
from tfnoise.probes.attacks.methods import Attacker, loss_of
from tfnoise.probes.outputs import probe_folder, record
from tfnoise.reporting import probe_figures
from tfnoise.reporting.intervals import wilson
from tfnoise.runtime.backend import tf
from tfnoise.runtime.errors import UserError
from tfnoise.runtime.progress import bar, say
from tfnoise.settings.base import absolute
from tfnoise.settings.choices import ATTACKS, NORMS
from tfnoise.settings.probes import AttackSettings, ModelSettings
from tfnoise.storage import run_files
from tfnoise.storage.journal import Arrays, Journal
from tfnoise.storage.outputs import output
from tfnoise.storage.tables import write_table

PERTURBATION = "perturbation.npy"
_BATCHES_AT_ONCE = 8  # the survivors of several batches fill one again
_EXAMPLES_SHOWN = 6

Judge = Callable[[np.ndarray], np.ndarray]


class Outcome(NamedTuple):
    """Of some images at one ε."""

    images: np.ndarray
    predicted: np.ndarray
    is_unresolved: np.ndarray  # unbroken, but the attack had nothing to go by
    seconds: float


def attack(settings: AttackSettings) -> dict[str, Any]:
    """Attacks a sample of the test images at each ε, and has the exported model judge every result."""
    model = load_model(settings)
    if settings.loss == "own":
        training_loss(model, settings)  # refuses before the long work
    dataset = dataset_for(model, settings)
    outputs = match_classes(model, dataset)
    examples, left_out = images_to_score(model, dataset, settings.labels, settings.data_folders)
    examples = examples.sample(settings.limit, settings.seed)
    folder = probe_folder(settings.out_dir, model.path, "attack", settings.attack, settings)
    data = dataset.fingerprint, examples.row.tolist(), examples.labels.tolist()
    journal = Journal(folder, vars(settings), model.stamp, *data, batch_size_for(*model.seen))
    judge = _judge_for(model)
    trial = (_Universal if settings.attack == "gap" else _EachImage)(model, settings, judge, journal)
    trial.prepare(dataset, folder)

    tallies: list[Counter[str]] = [Counter() for _ in settings.epsilons]
    clean_hits, done, pictures = 0, 0, {}
    with ExitStack() as stack, bar("Attacking", len(examples) * len(tallies)) as progress:
        kept = _open_arrays(stack, folder, model, examples, settings) if settings.save else []
        for number, attacked in enumerate(_attack_batches(model, examples, outputs, settings)):
            scores, count = judge(attacked.images), len(attacked.labels)
            clean = scores.argmax(axis=1)
            clean_hits += int(np.sum(clean == attacked.labels))
            for index, outcome in enumerate(trial.outcomes(attacked, scores, number)):
                tallies[index].update(_counts(attacked, clean, outcome))
                if kept:
                    kept[index][done : done + count] = outcome.images
                progress.update(count)
            if not done:
                pictures["examples"] = _examples_figure(model, attacked, clean, outcome)
            done += count

    loss: dict[str, Any] = {"loss": loss_of(settings, len(model.classes))}
    results = [_result(settings, *pair, len(examples)) | loss for pair in zip(settings.epsilons, tallies, strict=True)]
    result: dict[str, Any] = {
        "dataset": dataset.name,
        "images": len(examples),
        "left_out": left_out,
        **loss,
        "norm": settings.norm,
        "targeted": settings.targeted,
        "clean_accuracy": clean_hits / len(examples),
        "clean_accuracy_interval": wilson(clean_hits, len(examples)),
        "results": results,
    }
    trial.conclude(result)
    result["warnings"] = _warnings(result, len(dataset.classes))
    for warning in result["warnings"]:
        say(f"Warning: {warning}")
    pictures["accuracy"] = probe_figures.accuracy_by_epsilon(result)
    points = [("accuracy_by_100000_epsilon", 0, result["clean_accuracy"])]
    points += [("accuracy_by_100000_epsilon", round(1e5 * row["epsilon"]), row["accuracy"]) for row in results]
    result = record(folder, "attack", settings, result, pictures, points)
    journal.finish()
    return result


class _EachImage:
    def __init__(self, model: Model, settings: AttackSettings, judge: Judge, journal: Journal) -> None:
        self._settings, self._judge, self._attacker = settings, judge, Attacker(model, settings, journal)

    def prepare(self, dataset: Dataset, folder: Path) -> None:
        pass

    def outcomes(self, attacked: AttackBatch, scores: np.ndarray, number: int) -> Iterator[Outcome]:
        """One for each ε. What is broken stays so at every larger ε, except under the textbook's fixed steps."""
        attacker, outcome = self._attacker, Outcome(attacked.images, scores.argmax(axis=1), np.zeros(0, bool), 0.0)
        for place, epsilon in enumerate(self._settings.epsilons):
            work = functools.partial(
                self._outcome, attacked, scores, outcome, epsilon, self._settings.save or not number
            )
            arrays = attacker.replay.group(f"{number}-{place}", work)
            breaks, signs = json.loads(str(arrays["findings"]))
            attacker.breaks, attacker.signs = Counter(breaks), set(signs)
            images = arrays.get("images", attacked.images)
            yield (outcome := Outcome(images, arrays["predicted"], arrays["is_unresolved"], float(arrays["seconds"])))

    def _outcome(
        self, attacked: AttackBatch, scores: np.ndarray, before: Outcome, epsilon: float, keeps_images: bool
    ) -> Arrays:
        started, attacker, images, predicted = (
            time.perf_counter(),
            self._attacker,
            before.images.copy(),
            before.predicted.copy(),
        )
        is_open = self._is_standing(attacked, predicted) | (self._settings.attack in ("fgsm", "bim"))
        is_blind = np.zeros_like(is_open)
        if epsilon and is_open.any():
            found = attacker(attacked.rows(is_open), scores[is_open], epsilon)
            images[is_open], is_blind[is_open] = found.images, ~found.is_informed
            predicted[is_open] = self._judge(found.images).argmax(axis=1)
        return ({"images": images} if keeps_images else {}) | {
            "predicted": predicted,
            "is_unresolved": is_blind & (predicted == attacked.labels),
            "seconds": np.array(time.perf_counter() - started),
            "findings": np.array(json.dumps([attacker.breaks, sorted(attacker.signs)])),
        }

    def conclude(self, result: dict[str, Any]) -> None:
        if self._settings.attack == "auto":
            result |= {"broken_by": dict(self._attacker.breaks), "gradient_faults": sorted(self._attacker.signs)}

    def _is_standing(self, attacked: AttackBatch, predicted: np.ndarray) -> np.ndarray:
        return predicted != attacked.aims if self._settings.targeted else predicted == attacked.labels


class _Universal:
    """One perturbation for all images, beside two random ones of its size."""

    def __init__(self, model: Model, settings: AttackSettings, judge: Judge, journal: Journal) -> None:
        self._model, self._settings, self._judge, self._journal = model, settings, judge, journal
        self._fooled: Counter[str] = Counter()

    def prepare(self, dataset: Dataset, folder: Path) -> None:
        settings, (epsilon,), started = self._settings, self._settings.epsilons, time.perf_counter()
        if settings.perturbation:
            self._path = absolute(settings.perturbation)
            self._change = _read_perturbation(self._path, self._model, epsilon)
        else:
            steps, self._path = settings.steps or ATTACKS.flags("gap")["steps"], folder / PERTURBATION
            inputs = self._model, dataset.train, epsilon, steps, settings.seed, self._journal
            self._change = self._journal.once("generator", lambda: {"it": ATTACKS["gap"](*inputs)})["it"]
            with output(self._path) as stage, stage.open("wb") as file:
                np.save(file, self._change)
        random, shape = np.random.default_rng(settings.seed), self._change.shape
        self._controls = {
            "random_fooling_rate": random.uniform(-epsilon, epsilon, shape).astype(np.float32),
            "shuffled_fooling_rate": random.permutation(self._change.ravel()).reshape(shape),
        }
        self._seconds = time.perf_counter() - started

    def outcomes(self, attacked: AttackBatch, scores: np.ndarray, number: int) -> Iterator[Outcome]:
        started = time.perf_counter()
        for name, change in self._controls.items():
            predicted = self._judge(self._changed(attacked, change)).argmax(axis=1)
            self._fooled[name] += int(np.sum(predicted != scores.argmax(axis=1)))
        images = self._changed(attacked, self._change)
        predicted = self._judge(images).argmax(axis=1)
        yield Outcome(images, predicted, np.zeros(len(images), bool), time.perf_counter() - started)

    def conclude(self, result: dict[str, Any]) -> None:
        (row,) = result["results"]
        row["seconds"] += self._seconds
        for name, count in self._fooled.items():
            row |= {name: count / result["images"], f"{name}_interval": wilson(count, result["images"])}
        result["perturbation"] = str(self._path)

    def _changed(self, attacked: AttackBatch, change: np.ndarray) -> np.ndarray:
        origins = tf.constant(attacked.images)
        return NORMS["linf"].project(origins + change, origins, self._settings.epsilons[0]).numpy()


def _read_perturbation(path: Path, model: Model, epsilon: float) -> np.ndarray:
    change, shape = read_array(path), (model.rule.height, model.rule.width, 3)
    if change.shape != shape:
        raise UserError(f"{path} has shape {change.shape}, but the model takes images of {shape}.")
    if not (np.isfinite(change).all() and change.any()):
        raise UserError(f"{path} is all zeros, or has values that are not finite.")
    if not math.isclose(size := float(np.abs(change).max()), epsilon, rel_tol=1e-4):
        say(f"Scaling the perturbation from {255 * size:.3g}/255 to --epsilon, {255 * epsilon:.3g}/255.")
    return np.asarray(change * (epsilon / size), np.float32)


def _judge_for(model: Model) -> Judge:
    """Float32 scores from a graph that the attack has not touched: for a run, its export."""
    exported = load_model(ModelSettings(model_dir=str(model.path / run_files.SAVED_MODEL))) if model.run else model
    scorer = Scorer(exported.scores, model.rule, model.seen)

    def judge(images: np.ndarray) -> np.ndarray:
        size = scorer.batch_size
        found = np.concatenate([scorer(images[first : first + size]) for first in range(0, len(images), size)])
        if np.isnan(found).any():
            raise UserError("The model's scores are NaN for some images, so its accuracy cannot be judged.")
        return found

    return judge


def _attack_batches(
    model: Model, examples: Examples, outputs: np.ndarray, settings: AttackSettings
) -> Iterator[AttackBatch]:
    labels, classes = outputs[examples.labels], len(model.classes)
    aims = np.full(len(labels), NO_AIM)
    if settings.targeted:
        aims = (labels + 1 + (uniform_by_key(examples.ids, settings.seed, "aim") * (classes - 1)).astype(int)) % classes
    size = _BATCHES_AT_ONCE * batch_size_for(*model.seen)
    for index, pixels in enumerate(pixel_batches(examples, model.rule, size)):
        rows = slice(index * size, (index + 1) * size)
        yield AttackBatch(pixels / np.float32(255), labels[rows], aims[rows])


def _open_arrays(
    stack: ExitStack, folder: Path, model: Model, examples: Examples, settings: AttackSettings
) -> list[np.ndarray]:
    """One file for each ε, filled as the attack goes, so that the images need not fit in memory."""
    write_table(folder / "adversarial.csv", ("row", "id"), enumerate(examples.ids))
    shape = len(examples), model.rule.height, model.rule.width, 3
    stages = [stack.enter_context(output(folder / f"adversarial-{one:.6g}.npy")) for one in settings.epsilons]
    arrays: list[np.ndarray] = [np.lib.format.open_memmap(stage, "w+", np.float32, shape) for stage in stages]
    stack.callback(arrays.clear)  # closes the files before they are renamed
    return arrays


def _counts(attacked: AttackBatch, clean: np.ndarray, outcome: Outcome) -> dict[str, Any]:
    masks = {
        "accuracy": (outcome.predicted == attacked.labels) & ~outcome.is_unresolved,
        "fooling_rate": outcome.predicted != clean,
        "target_rate": outcome.predicted == attacked.aims,
        "unresolved": outcome.is_unresolved,
    }
    return {name: int(mask.sum()) for name, mask in masks.items()} | {"seconds": outcome.seconds}


def _result(settings: AttackSettings, epsilon: float, tally: Counter[str], images: int) -> dict[str, Any]:
    row: dict[str, Any] = {"attack": settings.attack, "epsilon": epsilon}
    for name in ("accuracy", "fooling_rate", *(["target_rate"] if settings.targeted else [])):
        row |= {name: tally[name] / images, f"{name}_interval": wilson(tally[name], images)}
    return row | {"unresolved": tally["unresolved"] / images, "seconds": tally["seconds"]}


def _examples_figure(model: Model, attacked: AttackBatch, clean: np.ndarray, outcome: Outcome) -> Figure:
    rows = np.argsort(outcome.predicted == clean, kind="stable")[:_EXAMPLES_SHOWN]
    before, after = ([model.classes[label] for label in labels[rows]] for labels in (clean, outcome.predicted))
    return probe_figures.adversarial_examples(attacked.images[rows], outcome.images[rows], before, after)


def _warnings(result: dict[str, Any], classes: int) -> list[str]:
    warnings = [
        f"The gradients mislead: {sign}. The true accuracy may be lower." for sign in result.get("gradient_faults", ())
    ]
    if unresolved := max(row["unresolved"] for row in result["results"]):
        warnings.append(
            f"For {unresolved:.1%} of the images the model gave the attack nothing to go by (gradients that are zero "
            "or hold a NaN, or flat scores). They do not count as robust. If it ends in a softmax or rounds its input, "
            "remove that."
        )
    if result["clean_accuracy_interval"][0] <= 1 / classes:
        warnings.append("The clean accuracy is no better than chance. Check --input_range, --classes and --limit.")
    return warnings

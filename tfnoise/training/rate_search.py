"""Chooses a learning rate from short runs, scored on held-out training images."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfnoise.checks.confidence import cross_entropy, fit_scale
from tfnoise.data.dataset import Examples
from tfnoise.data.selection import held_out
from tfnoise.runtime.progress import say
from tfnoise.storage.files import read_json, write_json
from tfnoise.storage.run_files import TRIALS
from tfnoise.training.recipes import log_shares
from tfnoise.training.trainer import Trainer

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 2000
_RATE_FACTOR, _MOST_TRIALS = 10**0.5, 5
_TRIAL_SHARE, _LEAST_TRIAL_STEPS, _LEAST_HEAD_STEPS = 0.2, 40, 300


class Trial(NamedTuple):
    """A short run, scored on held-out training images."""

    loss: float  # the cross-entropy, with the scores at their best scale
    learning_rate: float
    accuracy: float
    scale: float


def best_trial(trainer: Trainer, folder: Path) -> Trial | None:
    """The trials are kept in the run, which resumes with the same rate."""
    if (folder / TRIALS).exists():
        trials = [Trial(**trial) for trial in read_json(folder / TRIALS)["trials"]]
    else:
        trials = _search(trainer)
        if trainer.devices.is_chief:
            write_json(folder / TRIALS, {"trials": [trial._asdict() for trial in trials]})
    if not trials:
        say("There are too few images to hold any out, so the learning rate is the default.")
        return None
    say(f"Chose the learning rate {min(trials).learning_rate:.2g} from {len(trials)} trials on held-out images.")
    return min(trials)


def _search(trainer: Trainer) -> list[Trial]:
    """Climbs from the recipe's rate, in steps of a factor of √10, for as long as that helps."""
    train, held = trainer.selection.train, trainer.selection.validation
    if not len(held):
        share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(train))
        is_held = held_out(trainer.selection.dataset, train, share, trainer.settings.seed)
        train, held = train[~is_held], train[is_held]
    if not len(held) or len(train) < 2:
        return []
    trials: dict[int, Trial] = {}
    with trainer.stepper.undone():
        trainer.initialise(train)
        untried = [0]
        while untried and len(trials) < _MOST_TRIALS:
            with trainer.stepper.undone():
                trials[untried[0]] = _trial(trainer, trainer.plan.peak_rate * _RATE_FACTOR ** untried[0], train, held)
            best = min(trials, key=lambda power: trials[power])
            untried = [power for power in (best - 1, best + 1) if power not in trials]
    return [trials[power] for power in sorted(trials) if math.isfinite(trials[power].loss)]


def _trial(trainer: Trainer, rate: float, train: Examples, held: Examples) -> Trial:
    least = _LEAST_HEAD_STEPS if trainer.start.is_frozen else _LEAST_TRIAL_STEPS
    steps = min(trainer.plan.steps, max(least, round(_TRIAL_SHARE * trainer.plan.steps)))
    # A head alone ends in much the same place for the same sum of rates, so fewer steps take larger ones.
    peak = rate * (trainer.plan.steps / steps) if trainer.start.is_frozen else rate
    plan = dataclasses.replace(trainer.plan, peak_rate=peak, steps=steps)
    trainer.take_steps(train, plan, f"Trying the rate {rate:.2g}")
    scores = trainer.scores(held) + (log_shares(plan) if trainer.codebook is None else 0)
    outcome = np.array([math.inf, 0, 1])
    if np.isfinite(scores).all():
        scale = fit_scale(scores, held.labels, len(held))
        outcome[:] = (
            cross_entropy(scale * scores, held.labels),
            np.mean(scores.argmax(axis=1) == held.labels),
            scale,
        )
    loss, accuracy, scale = trainer.devices.sum_over_workers(
        outcome if trainer.devices.is_chief else np.zeros(3)
    ).tolist()
    return Trial(loss, rate, accuracy, scale)

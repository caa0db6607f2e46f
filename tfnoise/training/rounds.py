"""Trains a run's rounds. Most methods have one; some hand a lesson to a further round, from fresh weights."""

import dataclasses
import functools
import time

import numpy as np

from tfnoise.models.classifier import assign_weights
from tfnoise.runtime.progress import say
from tfnoise.training.board import Board
from tfnoise.training.evaluation import curve_point, shared_scores
from tfnoise.training.loop import Loop
from tfnoise.training.methods.method import Arrays, Trained
from tfnoise.training.rate_search import best_trial
from tfnoise.training.run_folder import Progress, RunFolder
from tfnoise.training.trainer import Trainer

UNSHARED = "The workers see different states of the run. --run_dir must be a folder that they all share."


class Rounds:
    """Making one chooses any learning rate, and takes up the run where its last checkpoint left it."""

    def __init__(self, trainer: Trainer, folder: RunFolder) -> None:
        self._trainer, self._folder, started = trainer, folder, time.perf_counter()
        trainer.build()
        if trainer.start.is_frozen:  # the features take the time, so none are left for after it has been foretold
            for examples in (trainer.selection.train, trainer.selection.validation, trainer.selection.test):
                trainer.features.prepare(examples)
        searches = trainer.plan.recipe.searches_rate and not trainer.settings.learning_rate
        self._trial = best_trial(trainer, folder.path) if searches else None
        if self._trial:
            trainer.plan = dataclasses.replace(trainer.plan, peak_rate=self._trial.learning_rate)
        self._first = trainer.plan
        weights, self.progress = folder.last_checkpoint()
        self.resumed_from = self.progress.total
        trainer.devices.agree(self.resumed_from, UNSHARED)
        for number in range(len(self.progress.rounds)):
            self._begin(folder.lesson(number))
        if self.resumed_from:
            say(f"Resuming from step {self.resumed_from}.")
            assign_weights(trainer.stepper.state(), weights)
        else:
            trainer.initialise(trainer.selection.train)
        self.progress.seconds += time.perf_counter() - started

    def run(self, board: Board | None) -> Progress:
        trainer, progress = self._trainer, self.progress
        measure = functools.partial(curve_point, trainer.scores, trainer.selection, trainer.settings.seed)
        while True:
            batches = trainer.batches(trainer.selection.train)
            loop = Loop(trainer.stepper, batches, trainer.plan, trainer.devices, self._folder, board, measure)
            loop.run(progress, trainer.settings.checkpoint_seconds)
            trained = time.perf_counter()
            trainer.finish(batches, self._trial.scale if self._trial and trainer.start.is_frozen else None)
            lesson = trainer.plan.method.lesson(self._trained())
            trainer.devices.agree(lesson is None, "The workers disagree on whether to train another round.")
            if lesson is not None:
                self._hand_on(lesson)
            progress.seconds += time.perf_counter() - trained
            if lesson is None:
                return progress

    def _trained(self) -> Trained:
        trainer, train, classes = self._trainer, self._trainer.selection.train, len(self._trainer.blueprint.classes)
        scores = functools.partial(shared_scores, trainer.scores, train, classes, trainer.devices)
        features = functools.partial(trainer.features, train) if trainer.start.is_frozen else None
        return Trained(train.labels, train.row.astype(np.int64), classes, trainer.plan.steps, scores, features)

    def _hand_on(self, lesson: Arrays) -> None:
        trainer, progress = self._trainer, self.progress
        if trainer.devices.is_chief:
            self._folder.save_lesson(trainer.round, lesson)
        self._begin(lesson)
        progress.rounds.append(progress.step)
        progress.step = 0
        say(f"Round {trainer.round + 1} starts from fresh weights, and takes {trainer.plan.steps:,} steps.")
        trainer.initialise(trainer.selection.train)

    def _begin(self, lesson: Arrays) -> None:
        self._trainer.begin_round(self._first.for_round(self._trainer.plan.method.next_round(lesson)))

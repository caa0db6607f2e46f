"""Random changes to a folder, against a plain account of what each picture's label must be."""

import itertools
import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import CLASSES, TINY, assert_same_weights, picture, save, shown, stopped, tick, write_lines

from tfnoise import api
from tfnoise.api import DataSettings, LabelSettings, PredictSettings, PruneSettings, TrainSettings
from tfnoise.training.run_folder import RunFolder


class Account:
    """`files` gives each path's picture, and `decisions` each picture's label, or None if it is dropped."""

    def __init__(self, seed):
        self.random, self.root = np.random.default_rng(seed), Path("photos")
        self.files, self.decisions, self.count = {}, {}, 0
        for name in CLASSES * 5:
            self.add(name)

    def pick(self, items):
        return list(items)[self.random.integers(len(items))]

    def free_name(self, folder):
        """From few names, so that an old name soon belongs to another picture."""
        return next(
            name for number in self.random.permutation(30) if (name := f"{folder}/{number}.bmp") not in self.files
        )

    def spare(self):
        """A file that its class can do without."""
        sizes = Counter(name.split("/")[0] for name in self.files)
        return self.pick([name for name in self.files if sizes[name.split("/")[0]] > 3] or [None])

    def add(self, folder=None):
        name, self.count = self.free_name(folder or self.pick(CLASSES)), self.count + 1
        self.files[name] = self.count
        os.utime(save(picture(self.count), self.root / name), (1e9, 1e9))

    def rename(self):
        old = self.pick(self.files)
        self._move(old, self.free_name(old.split("/")[0]))

    def swap(self):
        one = self.pick(self.files)
        other = self.pick([name for name in self.files if name != one and name.split("/")[0] == one.split("/")[0]])
        for old, new in ((one, "spare"), (other, one), ("spare", other)):
            self._move(old, new)

    def move(self):
        """To another class, which is later than any decision on it."""
        if (old := self.spare()) and Counter(self.files.values())[self.files[old]] == 1:
            self.decisions.pop(self.files[old], None)
            self._move(old, self.free_name(self.pick([name for name in CLASSES if name != old.split("/")[0]])))
            shown(self.root)

    def copy(self):
        old = self.pick(self.files)
        self.files[new := self.free_name(old.split("/")[0])] = self.files[old]
        shutil.copy2(self.root / old, self.root / new)

    def delete(self):
        if old := self.spare():
            del self.files[old]
            (self.root / old).unlink()

    def decide(self):
        shown(self.root)
        chosen = self.files[self.pick(self.files)]
        label = self.pick([*CLASSES, None])
        self.decisions[chosen], self.count = label, self.count + 1
        rows = (f"{name},{label or 'drop'},{self.count}" for name, one in self.files.items() if one == chosen)
        write_lines("fixes.csv", "id,label,annotator", *rows)
        self.perhaps_killed(lambda: api.make_labels(LabelSettings(source=self.root, import_csv="fixes.csv")))
        api.make_labels(LabelSettings(source=self.root, import_csv="fixes.csv"))

    def bake(self):
        self.perhaps_killed(lambda: api.bake_images(DataSettings(source=self.root)))

    def prune(self):
        api.prune(PruneSettings())

    def perhaps_killed(self, work):
        """At one of the moments when a file gets its name. Unlike an exception, a kill leaves its litter."""
        replace, left = Path.replace, itertools.count(self.random.integers(10), -1)

        def dying(path, target):
            if next(left) == 0:
                shutil.copytree("data", "killed", copy_function=os.link)
                raise KeyboardInterrupt
            return replace(path, target)

        with suppress(KeyboardInterrupt), mock.patch.object(Path, "replace", dying):
            work()
        if Path("killed").exists():
            shutil.rmtree("data")
            Path("killed").rename("data")

    def check(self):
        labels = {name: self.decisions.get(one, name.split("/")[0]) for name, one in self.files.items()}
        assert shown(self.root, "fixes") == {name: label for name, label in labels.items() if label}
        dataset = api.open_dataset(DataSettings(source=self.root))
        for name, pixels in zip(dataset.examples.ids, dataset.examples.pixels(), strict=True):
            np.testing.assert_array_equal(pixels, picture(self.files[name]))
        assert not {self.files[name] for name in dataset.train.ids} & {self.files[name] for name in dataset.test.ids}

    def wander(self, steps):
        changes = [
            self.add,
            self.rename,
            self.swap,
            self.move,
            self.copy,
            self.delete,
            self.decide,
            self.decide,
            self.bake,
            self.prune,
        ]
        for _ in range(steps):
            change = self.pick(changes)
            if change in (self.decide, self.move):
                tick()
            change()
            if self.random.random() < 0.3:
                self.check()
        self.check()

    def _move(self, old, new):
        self.files[new] = self.files.pop(old)
        (self.root / old).rename(self.root / new)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFNOISE_WANDERINGS", 4))))
def test_no_decision_is_lost_or_lands_on_another_picture(seed):
    account = Account(seed)
    account.decide()
    account.wander(40)


def test_every_run_resumes_and_scores_the_same():
    account = Account(100)
    account.decide()
    account.wander(10)
    settings = TINY | {"source": account.root, "labels": "fixes", "steps": 3, "checkpoint_seconds": 0}
    finished = api.train(TrainSettings(**settings, run_dir="finished"))
    with stopped(RunFolder, "save", after=1):
        api.train(TrainSettings(**settings, run_dir="stopped"))
    account.wander(30)
    resumed = api.train(TrainSettings(**settings, run_dir="stopped"))
    assert resumed["resumed_from_step"] == 1 and resumed["test_accuracy"] == finished["test_accuracy"]
    assert_same_weights("finished", "stopped")
    scored = api.predict(PredictSettings(model_dir="finished"))
    assert (scored["accuracy"], scored["images"]) == (finished["test_accuracy"], finished["test_images"])

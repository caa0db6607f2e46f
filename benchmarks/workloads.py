from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Case:
    model: str
    side: int
    batch: int
    tensor: bool = False


def our_training(case, precision=None):
    from tfnoise.backend import tf
    from tfnoise.data.images import ResizeRule
    from tfnoise.models.classifier import Blueprint, Classifier
    from tfnoise.settings import TrainSettings
    from tfnoise.training.devices import choose_devices
    from tfnoise.training.recipes import make_plan
    from tfnoise.training.step import Stepper

    rule = ResizeRule.square(case.side)
    dev = choose_devices(precision)
    r = np.random.default_rng(0)
    plan = make_plan(TrainSettings(model=case.model, batch_size=case.batch, learning_rate=0.01), 50000, rule, 1)
    with dev.strategy.scope():
        c = Classifier(
            Blueprint(case.model, tuple("abcdefghij"), rule), r.uniform(-1, 1, (10, 64, 64, 1)) if case.tensor else None
        )
    x = r.integers(0, 256, (case.batch, case.side, case.side, 3), np.uint8)
    c.adapt(x)
    s = Stepper(c, plan, dev, 0)
    b = tf.constant(x), tf.constant(r.integers(0, 10, case.batch))
    return lambda: float(s(b, 0)[0])

"""From a run's settings and its training labels to its method."""

import dataclasses
from typing import Any

import numpy as np

from tfnoise.data.selection import Selection
from tfnoise.labels.noise import count_pairs
from tfnoise.settings.choices import METHODS
from tfnoise.settings.plug_ins import PlugIn
from tfnoise.settings.training import RunSettings
from tfnoise.training.methods.custom import users_method
from tfnoise.training.methods.method import Method

_MANY_CLASSES, _USUAL_NOISE, _MOST_FORGOTTEN = 30, 0.2, 0.95
# The papers' values for CIFAR-10, and those that differ for CIFAR-100.
_DEFAULTS = {
    "gce_q": 0.7,
    "sce_alpha": 0.1,
    "sce_beta": 1.0,
    "forward_matrix": "estimated",
    "elr_lambda": 3.0,
    "elr_beta": 0.7,
    "forget_ramp": 0.05,
    "mixup_alpha": 1.0,
}
_FOR_MANY_CLASSES = {"sce_alpha": 6.0, "sce_beta": 0.1, "elr_lambda": 7.0, "elr_beta": 0.9}


def method_flags(settings: RunSettings, selection: Selection) -> dict[str, Any]:
    """Those that the method reads, with defaults for any that the user left open."""
    given = {name: getattr(settings, name) for name in METHODS.flags(settings.chosen_method)}
    if None not in given.values():
        return given
    train, defaults = selection.train, dict(_DEFAULTS)
    if len(selection.dataset.classes) > _MANY_CLASSES:
        defaults |= _FOR_MANY_CLASSES
    is_known = selection.label_set and not selection.label_set.about.get("is_review")
    changed = round(float(np.mean(train.labels != train.clean)), 4)
    defaults["forget_rate"] = min(changed, _MOST_FORGOTTEN) if is_known else _USUAL_NOISE
    return {name: defaults[name] if value is None else value for name, value in given.items()}


def method_for(settings: RunSettings, selection: Selection, revision: int | None = None) -> Method:
    """A run that has begun gives the `revision` that it began with."""
    choice, flags = settings.chosen_method, method_flags(settings, selection)
    if isinstance(choice, PlugIn):
        return users_method(choice)
    if flags.get("forward_matrix") == "true":
        counts = count_pairs(selection.train.clean, selection.train.labels, len(selection.dataset.classes))
        flags["matrix"] = counts / counts.sum(axis=1, keepdims=True).clip(1)
    method = METHODS[choice](**flags)
    return dataclasses.replace(method, revision=revision) if revision and revision < method.revision else method

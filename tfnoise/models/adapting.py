"""How a trained network is to see another dataset."""

import dataclasses

import numpy as np

from tfnoise.data.dataset import Dataset
from tfnoise.models.classifier import Blueprint
from tfnoise.runtime.errors import UserError

# A transformer's features improve with the side up to 224 px, and cost its square. These keep the work to minutes.
_SIDES_UP_TO = ((10_000, 224), (25_000, 168), (75_000, 140), (np.inf, 112))
_LEAST_SHOWN = 0.7  # of a photo's area. A crop of a square photo shows 77%, and its subject larger


def transferred(
    source: Blueprint, dataset: Dataset, network_size: int | None = None, is_frozen: bool = True
) -> Blueprint:
    """The same network for a dataset. It takes the dataset's images as they are, and resizes them inside."""
    rule, own = dataset.rule, min(dataset.rule.height, dataset.rule.width)
    if source.custom and network_size not in (None, min(source.seen)):
        raise UserError(
            f"{source.model} was made for images of {min(source.seen)} px, so --network_size cannot differ."
        )
    side = max(own, min(source.seen))
    if source.transformer:
        examples = dataset.examples
        affordable = next(side for most, side in _SIDES_UP_TO if len(examples) <= most)
        side = own if own > _SIDES_UP_TO[0][1] else affordable  # only --image_size makes them larger
        shown = rule.height * rule.width / (examples.height.astype(float) * examples.width)
        if is_frozen and shown.mean() < _LEAST_SHOWN:
            rule = dataclasses.replace(rule, whole=True, interpolation="bicubic")
        if is_frozen and not source.transformer.is_clip:
            source = dataclasses.replace(source, transformer=source.transformer._replace(pools_earlier=True))
    size = None if (side := network_size or side) == own or source.custom else side
    return dataclasses.replace(source, classes=tuple(dataset.classes), rule=rule, mirrors=False, network_size=size)

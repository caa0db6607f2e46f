"""The table of networks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tfnoise.models.backbones.base import Backbone
from tfnoise.models.backbones.densenet import densenet121
from tfnoise.models.backbones.fast import WIDER, FastBackbone
from tfnoise.models.backbones.resnet import resnet50, small_resnet
from tfnoise.models.backbones.vgg import vgg19, vgg19_imagenet
from tfnoise.models.layers import Random


@dataclass(frozen=True)
class Network:
    build: Callable[[Random], Backbone]
    recipe: str  # the default
    bytes_per_pixel: int  # that a float32 training pass holds for each input pixel, roughly
    imagenet_rate: float = 0.1  # for a batch of 256
    build_wide: Callable[[Random], Backbone] | None = None  # for the recipes that ask for it


NETWORKS = {
    "fast": Network(FastBackbone, "fast", 200, build_wide=partial(FastBackbone, widths=WIDER)),
    "vgg19": Network(vgg19, "cifar", 3000),
    "resnet20": Network(partial(small_resnet, blocks=3), "cifar", 1800),
    "resnet110": Network(partial(small_resnet, blocks=18), "cifar", 10_000),
    "resnet50": Network(resnet50, "imagenet", 2200),
    "densenet121": Network(densenet121, "imagenet", 3000),
    "vgg19_imagenet": Network(vgg19_imagenet, "imagenet", 2000, imagenet_rate=0.01),  # no batch norm
}

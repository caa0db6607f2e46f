"""Our networks as a PyTorch user would write them, with the same names for their weights."""

from collections import OrderedDict
from collections.abc import Callable

import torch
import torchvision
from torch import nn
from torchvision.models.resnet import BasicBlock


class Network(nn.Module):
    def __init__(self, model: str, classes: int, label_shape: tuple[int, int, int] | None = None) -> None:
        super().__init__()
        self.backbone, width = BACKBONES[model]()
        self.head = tensor_head(width, label_shape) if label_shape else _named(output=nn.Linear(width, classes))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(images))


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def tensor_head(width: int, label_shape: tuple[int, int, int]) -> nn.Module:
    side, _, channels = label_shape
    latent = 64 if channels == 1 else 128
    layers = {"bn": nn.BatchNorm1d(width), "act": nn.LeakyReLU(), "dense": nn.Linear(width, latent)}
    layers["map"] = nn.Unflatten(1, (latent, 1, 1))
    shapes = [(latent, latent, side // 16, 1, 0), *((latent >> n, latent >> n + 1, 4, 2, 1) for n in range(3))]
    for number, shape in enumerate(shapes, start=1):
        layers[f"deconv{number}"] = nn.ConvTranspose2d(*shape)
        layers[f"deconv{number}_bn"] = nn.BatchNorm2d(shape[1])
        layers[f"act{number}"] = nn.LeakyReLU()
    return _named(**layers, output=nn.ConvTranspose2d(latent // 8, channels, 4, 2, 1))


def _vgg19() -> tuple[nn.Module, int]:
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["E"], batch_norm=True)
    return _named(features=features, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten()), 512


def _small_resnet(blocks: int) -> tuple[nn.Module, int]:
    layers = {"conv1": nn.Conv2d(3, 16, 3, 1, 1, bias=False), "bn1": nn.BatchNorm2d(16), "relu": nn.ReLU(True)}
    for stage, width in enumerate((16, 32, 64), start=1):
        first = BasicBlock(16, 16)
        if stage > 1:
            shortcut = nn.Sequential(nn.Conv2d(width // 2, width, 1, 2, bias=False), nn.BatchNorm2d(width))
            first = BasicBlock(width // 2, width, 2, shortcut)
        layers[f"layer{stage}"] = nn.Sequential(first, *(BasicBlock(width, width) for _ in range(blocks - 1)))
    return _named(**layers, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten()), 64


def _without_head(name: str, head: str) -> tuple[nn.Module, int]:
    model = torchvision.models.get_model(name)
    width = model.get_submodule(head).in_features
    model.set_submodule(head, nn.Identity())
    return model, width


def _whitened(widths: tuple[int, ...], activation: Callable[[], nn.Module], padding: str) -> tuple[nn.Module, int]:
    channels = 24
    whitening = nn.Conv2d(3, channels, 2, padding=padding, bias=False).requires_grad_(False)
    layers = {"whitening": whitening, "act": activation()}
    for number, width in enumerate(widths, start=1):
        steps: dict[str, nn.Module] = {}
        for index in (1, 2):
            steps[f"conv{index}"] = nn.Conv2d(channels, width, 3, 1, 1, bias=False)
            steps |= {"pool": nn.MaxPool2d(2)} if index == 1 else {}
            steps[f"bn{index}"] = norm = nn.BatchNorm2d(width)
            steps[f"act{index}"], norm.weight.requires_grad, channels = activation(), False, width
        layers[f"block{number}"] = _named(**steps)
    return _named(**layers, pool=nn.AdaptiveMaxPool2d(1), flatten=nn.Flatten()), channels


BACKBONES: dict[str, Callable[[], tuple[nn.Module, int]]] = {
    "fast": lambda: _whitened((32, 128, 192), nn.ReLU, "same"),
    "airbench": lambda: _whitened((64, 256, 256), nn.GELU, "valid"),
    "vgg19": _vgg19,
    "resnet20": lambda: _small_resnet(3),
    "resnet110": lambda: _small_resnet(18),
    "resnet50": lambda: _without_head("resnet50", "fc"),
    "densenet121": lambda: _without_head("densenet121", "classifier"),
    "vgg19_imagenet": lambda: _without_head("vgg19", "classifier.6"),
}
